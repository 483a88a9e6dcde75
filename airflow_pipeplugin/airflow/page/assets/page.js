// Follows Airflow's theme, and swaps in a fresh copy of the page while the run goes on.

const host = window.parent.document.documentElement;

function followTheme() {
  const theme = ["dark", "light"].find((name) => host.classList.contains(name));
  if (theme) document.documentElement.dataset.theme = theme;
}

function swapIn(html) {
  const old = document.querySelector("main");
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  const views = [...old.querySelectorAll("[id]")].map(({ id, open, scrollTop, scrollLeft }) => {
    return { id, open, scrollTop, scrollLeft };
  });
  const focused = document.activeElement.closest("[id]")?.id;
  old.replaceWith(fresh);
  for (const { id, ...view } of views) Object.assign(document.getElementById(id) ?? {}, view);
  const refocus = focused && document.getElementById(focused);
  (refocus?.querySelector("summary") ?? refocus)?.focus({ preventScroll: true });
}

let shown = null;

async function refresh() {
  const started = performance.now();
  if (!document.hidden && getSelection().isCollapsed) {
    const response = await fetch(location.href).catch(() => null);
    const html = response?.ok ? await response.text().catch(() => null) : null;
    document.getElementById("stale").hidden = html !== null;
    if (html !== null && html !== shown) swapIn((shown = html));
  }
  schedule(performance.now() - started);
}

// A run that is over may be cleared, so it is still looked at now and then. A slow workspace is asked less often.
function schedule(took) {
  const live = document.querySelector("main").dataset.live === "true";
  setTimeout(refresh, Math.max(live ? 2000 : 30000, 5 * took));
}

followTheme();
new MutationObserver(followTheme).observe(host, { attributeFilter: ["class"] });
schedule(0);
