// The URL holds the filters. Links between pages carry them, and exports follow them.
(() => {
  const form = document.getElementById("filters");
  const fields = [...form.elements];
  const menus = fields.filter((field) => field.tagName === "SELECT");
  const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
  const items = all("[data-text]");

  function readUrl() {
    const query = new URLSearchParams(location.search);
    for (const field of fields) {
      const value = query.get(field.name) ?? "";
      if (menus.includes(field) && value) {
        // A link may outlive its workload: show what it asked for, not everything.
        if (![...field.options].some((o) => o.value === value)) field.add(new Option(value, value));
        field.hidden = false;
      }
      field.value = value;
    }
  }

  function writeUrl() {
    const url = new URL(location);
    for (const { name, value } of fields) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    history.replaceState(null, "", url);
  }

  function matches({ dataset }) {
    const words = form.elements.q.value.toLowerCase().split(/\s+/);
    return (
      menus.every(({ name, value }) => !value || dataset[name] === value) &&
      words.every((word) => dataset.text.toLowerCase().includes(word)) &&
      !("spare" in dataset && !form.elements.source.value)
    );
  }

  function carryQuery() {
    for (const link of all('a[href*=".html"]:not([href^="asv/"])')) {
      const [, page, hash] = link.getAttribute("href").match(/^([^?#]*)[^#]*(.*)$/);
      link.setAttribute("href", page + location.search + hash);
    }
  }

  function show() {
    for (const item of items) item.hidden = !matches(item);
    for (const section of all("section")) {
      const own = all("[data-text]", section);
      section.hidden = own.length > 0 && own.every((item) => item.hidden);
    }
    document.getElementById("nothing").hidden = !items.length || items.some((i) => !i.hidden);
    carryQuery();
  }

  function update() {
    writeUrl();
    show();
  }

  function download(button) {
    const { format, header } = button.dataset;
    const section = button.closest("section");
    const rows = all("tbody tr:not([hidden])", section).map((row) => row.dataset[format]);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([[header, ...rows, ""].join("\n")]));
    link.download = `dlbench-${section.id}.${format}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("themechange", carryQuery);
  document.getElementById("clear").addEventListener("click", () => {
    form.reset();
    update();
    form.elements.q.focus();
  });
  for (const button of all("[data-format]")) button.onclick = () => download(button);
  readUrl();
  show();
})();
