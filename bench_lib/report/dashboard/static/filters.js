// The URL holds the filters, so Back and a shared link restore a view. Exports follow them.
(() => {
  const form = document.getElementById("filters");
  const { machine, workload, source, q } = form.elements;
  const menus = [machine, workload, source];
  const aliases = new Map(Object.entries(JSON.parse(form.dataset.aliases)));
  const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
  const items = all("[data-text]");
  const onLoaderPage = "loader" in document.querySelector("main").dataset;
  // A search or a source seldom means anything on another page.
  const carried = ["machine", "workload", "theme"];
  const texts = new Map();
  let machineIsNamed;

  function readUrl() {
    const query = new URLSearchParams(location.search);
    const absent = [];
    for (const menu of menus) {
      const asked = query.get(menu.name) ?? "";
      const value = aliases.get(asked) ?? asked;
      const index = [...menu.options].findIndex((option) => option.value === value);
      menu.selectedIndex = Math.max(index, 0);
      if (menu === machine) machineIsNamed = index >= 0;
      const applies = menu === workload ? !onLoaderPage : menu.length > 0;
      if (value && index < 0 && applies) absent.push(value);
    }
    q.value = query.get("q") ?? "";
    const notice = document.getElementById("set-aside");
    notice.textContent = `This page has nothing for ${absent.join(" or ")}, so it shows what it has.`;
    notice.hidden = !absent.length;
  }

  // Each choice is a step in the browser's history, but a search is one step however long.
  function change(values) {
    const url = new URL(location);
    for (const [name, value] of Object.entries(values)) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    const typing = Object.keys(values).join() === "q";
    history[typing && history.state?.typing ? "replaceState" : "pushState"]({ typing }, "", url);
    readUrl();
    show();
  }

  function textOf(item) {
    if (!texts.has(item)) {
      const { text, workload, machine, source } = item.dataset;
      texts.set(item, [text, workload, machine, source, item.textContent].join(" ").toLowerCase());
    }
    return texts.get(item);
  }

  function matchesOnSomeMachine(item) {
    const { dataset } = item;
    // Pages name a commit by its first eight digits.
    const words = q.value.toLowerCase().replace(/\b([0-9a-f]{8})[0-9a-f]+\b/g, "$1").match(/\S+/g) ?? [];
    const narrowed = onLoaderPage || Boolean(workload.value || source.value || words.length);
    const shown = {
      always: true,
      "by-source": source.value || words.length,
      filtered: narrowed,
      unfiltered: !narrowed,
      exact: !words.length && dataset.source === source.value && (onLoaderPage || dataset.workload === workload.value),
    };
    return (
      shown[dataset.shown] &&
      [workload, source].every(({ name, value }) => !value || ["", value].includes(dataset[name])) &&
      words.every((word) => textOf(item).includes(word))
    );
  }

  function show() {
    const focused = document.activeElement;
    const matching = new Set(items.filter(matchesOnSomeMachine));
    const others = new Set([...matching].map((item) => item.dataset.machine).filter(Boolean));
    // Unless the URL names a machine, show the first that has something.
    const first = [...machine.options].find((option) => others.has(option.value));
    if (!machineIsNamed && first && !others.has(machine.value)) first.selected = true;
    others.delete(machine.value);
    for (const item of items) {
      item.hidden = !matching.has(item) || !["", machine.value].includes(item.dataset.machine);
    }
    for (const section of all("section")) {
      const own = all("[data-text]", section);
      section.hidden = own.length > 0 && own.every((item) => item.hidden);
      for (const link of all(`.contents a[href="#${section.id}"]`)) link.hidden = section.hidden;
      if (section.dataset.first) fold(section, own.filter((item) => !item.hidden));
    }
    document.getElementById("nothing").hidden = !items.length || items.some((i) => !i.hidden);
    offerMachines(others, matching);
    carryQuery();
    // What had the focus may be gone, and a keyboard would start again from the top.
    if (focused !== document.body && !focused.getClientRects().length) machine.focus();
  }

  // A long list shows its first items. The folded ones still count as in view, as for an export.
  function fold(section, inView) {
    const rest = inView.slice(section.dataset.first);
    const button = section.querySelector(".more");
    for (const item of inView) item.classList.remove("folded");
    for (const item of rest) item.classList.add("folded");
    button.hidden = !rest.length;
    button.textContent = `Show ${rest.length} more`;
    button.onclick = () => {
      section.classList.add("unfolded");
      rest[0].querySelector("a, summary")?.focus();
    };
  }

  function offerMachines(names, matching) {
    const line = document.getElementById("elsewhere");
    const alarms = [...matching].filter((item) => item.matches(".headlines .bad"));
    const buttons = [...names].map((name) => {
      const button = document.createElement("button");
      const alarmed = alarms.some((item) => item.dataset.machine === name);
      button.textContent = alarmed ? `${name}, which needs attention` : name;
      button.classList.toggle("bad", alarmed);
      button.onclick = () => change({ machine: name });
      return button;
    });
    line.firstElementChild.replaceChildren(...buttons);
    line.hidden = !buttons.length;
  }

  function carryQuery() {
    const query = new URLSearchParams(location.search);
    if (machine.length > 1 && machine.selectedIndex > 0) query.set("machine", machine.value);
    if (onLoaderPage) query.delete("workload");
    const kept = new URLSearchParams([...query].filter(([name]) => carried.includes(name))).toString();
    for (const link of all('a[href*=".html"]:not([href^="asv/"], [href^="http"])')) {
      const [, page, hash] = link.getAttribute("href").match(/^([^?#]*)[^#]*(.*)$/);
      // On its own page, a link to a place leaves every filter as it is.
      const here = hash && location.pathname.endsWith(`/${page}`);
      link.setAttribute("href", page + (here ? location.search : kept && `?${kept}`) + hash);
    }
  }

  // A link may point at something of another machine, or at a line that is folded.
  function followHash() {
    const target = document.getElementById(location.hash.slice(1));
    if (!target) return;
    const { dataset } = target.querySelector("[data-text]") ?? target;
    if (target.hidden && dataset.machine && !machineIsNamed) {
      machine.value = dataset.machine;
      show();
    }
    if (target.matches(".folded")) target.closest("section").classList.add("unfolded");
    if (target.matches("details")) target.open = true;
    target.scrollIntoView();
  }

  function download(button) {
    const { format, header } = button.dataset;
    const section = button.closest("section");
    const lines = all("[data-csv]:not([hidden])", section).map((item) => item.dataset[format]);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([header, "\n", ...lines]));
    link.download = `dlbench-${section.id}.${format}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  function restore() {
    readUrl();
    show();
  }

  form.addEventListener("input", ({ target }) => change({ [target.name]: target.value }));
  form.addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("themechange", carryQuery);
  addEventListener("popstate", restore);
  addEventListener("hashchange", followHash);
  document.getElementById("clear").onclick = () => change({ machine: "", workload: "", source: "", q: "" });
  for (const button of all("[data-format]")) button.onclick = () => download(button);
  restore();
  followHash();
})();
