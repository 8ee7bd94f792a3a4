// Runs before the first paint, so that a dark page never flashes white.
// The URL carries the theme to links, and the tab remembers it, since Back restores an older URL.
(() => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const inUrl = () => new URLSearchParams(location.search).get("theme");
  const kept = (() => {
    try {
      return sessionStorage;
    } catch {
      return {}; // The browser forbids storage.
    }
  })();

  function apply() {
    if (kept.dlbenchTheme && kept.dlbenchTheme !== inUrl()) {
      const url = new URL(location);
      url.searchParams.set("theme", kept.dlbenchTheme);
      history.replaceState(history.state, "", url);
    }
    const theme = (inUrl() ?? (system.matches ? "dark" : "")) === "dark" ? "dark" : "light";
    if (theme === root.dataset.theme) return;
    root.dataset.theme = theme;
    document.dispatchEvent(new Event("themechange"));
  }

  const cameBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (inUrl() && !cameBack) kept.dlbenchTheme = inUrl();
  apply();
  addEventListener("popstate", apply);
  addEventListener("pageshow", apply);
  system.addEventListener("change", apply);
  document.addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    kept.dlbenchTheme = root.dataset.theme === "dark" ? "light" : "dark";
    apply();
  });
})();
