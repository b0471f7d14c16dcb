// A visible page fetches itself again and changes only what differs, so focus, typing and open sections stay.
const byId = (id) => document.getElementById(id);
let timer, fading, version, turn = 0;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  // Rows with buttons have ids, so a focused button never comes to mean another row's.
  const kind = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kind);
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(kind(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html"), focused = document.activeElement;
  for (const id of ["nav", "main"]) patch(byId(id), page.getElementById(id));
  if (document.activeElement !== focused) (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
}

function schedule(atLeast = 0) {
  const every = Number(byId("main").dataset.every);
  clearTimeout(timer);
  if (every) timer = setTimeout(refresh, Math.max(every, atLeast));
}

async function refresh() {
  if (document.hidden) return;
  const mine = ++turn, started = performance.now();
  let trouble = "";
  try {
    const headers = version ? { "If-None-Match": version } : {};
    const answer = await fetch(location.href, { headers, signal: AbortSignal.timeout(30000) });
    const text = await answer.text();
    if (mine !== turn) return;
    if (answer.headers.has("ETag")) {
      version = answer.headers.get("ETag");
      show(text);
    } else if (answer.status !== 304) trouble = text;
  } catch {
    trouble = "The gateway does not answer. Trying again.";
  }
  if (byId("offline").textContent !== trouble) byId("offline").textContent = trouble;
  schedule(Math.min(5 * (performance.now() - started), 30000)); // a slow page is asked for less often
}

function tell(text) {
  byId("notice").textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (byId("notice").textContent = ""), 6000);
}

const sending = new Set();
document.addEventListener("submit", async (event) => {
  const form = event.target, box = form.querySelector("textarea");
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const body = new URLSearchParams(new FormData(form)), typed = box?.value;
  sending.add(form);
  try {
    const answer = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (answer.ok && box?.value.startsWith(typed)) box.value = box.value.slice(typed.length);
    tell(await answer.text());
  } catch {
    tell("The gateway did not answer, so that may not have been done.");
  }
  sending.delete(form);
  refresh();
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("textarea") && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
document.addEventListener("visibilitychange", () => byId("main").dataset.every !== "0" && refresh());
schedule();
