// Keeps a visible page up to date, and sends its forms.
import { SETTLE_MS, isHolding, isSurprise, rest, update } from "./patch.js";

const byId = (id) => document.getElementById(id);
const OFFLINE = "The gateway does not answer. Trying again.";
const isFromProxy = (answer) => answer.status >= 500 && !answer.headers.has("Content-Security-Policy");
let timer, fading, version, latest, turn = 0;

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
      update((latest = text));
    } else if (answer.status !== 304) trouble = isFromProxy(answer) ? OFFLINE : text;
    else if (isHolding()) update(latest);
  } catch {
    trouble = OFFLINE;
  }
  if (byId("offline").textContent !== trouble) byId("offline").textContent = trouble;
  schedule(Math.min(5 * (performance.now() - started), 30000)); // a slow page is asked for less often
}

function tell(text, isError = false) {
  byId("notice").textContent = text;
  byId("notice").classList.toggle("bad", isError);
  clearTimeout(fading);
  fading = setTimeout(() => (byId("notice").textContent = ""), isError ? 15000 : 6000);
}

class Refused extends Error {}

async function post(path, body) {
  // Without a limit, a connection that has silently gone would leave the form busy for good.
  const signal = body instanceof File ? null : AbortSignal.timeout(120000);
  const answer = await fetch(path, { method: "POST", body, signal }), text = await answer.text();
  if (isFromProxy(answer)) throw new Error(text);
  if (!answer.ok) throw new Refused(text);
  return text;
}

// Chat

let files = [], unsent;

function showFiles() {
  byId("chosen").replaceChildren(...files.map((file) => {
    const chip = Object.assign(document.createElement("button"), { type: "button", textContent: `${file.name} ✕` });
    chip.ariaLabel = `Remove ${file.name}`;
    chip.onclick = () => {
      files = files.filter((each) => each !== file);
      showFiles();
      byId("text").focus();
    };
    return chip;
  }));
}

function attach(more) {
  const { maxFiles, maxBytes, limits } = byId("say").dataset;
  const fitting = [...more].filter((file) => file.size <= maxBytes).slice(0, maxFiles - files.length);
  if (fitting.length < more.length) tell(`Not all were attached. ${limits}`, true);
  files.push(...fitting);
  showFiles();
}

async function say(form, fields) {
  const isTyped = form.id === "say", sent = isTyped ? [...files] : [], typed = fields.get("text");
  if (!typed.trim() && !sent.length) return "";
  // A message that may have arrived is sent again under the same id, and so is taken only once.
  const what = JSON.stringify([typed, sent.map((file) => [file.name, file.size, file.lastModified])]);
  if (unsent?.what !== what) unsent = { what, id: crypto.getRandomValues(new BigUint64Array(1))[0].toString(16) };
  const { id } = unsent;
  fields.set("id", id);
  for (const [number, file] of sent.entries()) {
    await post(`/upload?${new URLSearchParams({ agent: fields.get("agent"), id, number, name: file.name })}`, file);
  }
  await post("/do/say", fields);
  unsent = null;
  const box = byId("text");
  if (isTyped && box.value.startsWith(typed)) box.value = box.value.slice(typed.length);
  files = files.filter((file) => !sent.includes(file));
  showFiles();
  history.replaceState(null, "", `?${new URLSearchParams({ agent: fields.get("agent") })}`);
  byId("log").scrollTop = 0; // which is its end
  return "";
}

if (byId("say")) {
  byId("attach").addEventListener("change", ({ target }) => {
    attach(target.files);
    target.value = "";
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  for (const name of ["drop", "paste"]) {
    document.addEventListener(name, (event) => {
      const data = event.dataTransfer ?? event.clipboardData;
      // Cells copied from a spreadsheet come with a picture of themselves.
      if (!data.files.length || (name === "paste" && data.types.includes("text/plain"))) return;
      event.preventDefault();
      attach(data.files);
    });
  }
  byId("text").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("say").requestSubmit();
  });
  document.querySelector(".tabs [aria-current]").scrollIntoView({ inline: "center", block: "nearest" });
}

// Forms

document.addEventListener("click", (event) => {
  const button = event.target.closest("form[method=post] button:not([type])");
  // The second click of a double click is never meant, whatever is under it by then. A key's `detail` is 0.
  if (!button || !event.detail || (event.detail === 1 && !isSurprise(button, event))) return;
  event.preventDefault();
  if (event.detail === 1 && !button.closest("[aria-busy]")) tell("The page had just changed, so nothing was done. Press again.", true);
});
document.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button") && event.preventDefault());
document.addEventListener("input", ({ target }) => target.form && (target.form.dataset.edited = ""));
window.addEventListener("beforeunload", (event) => {
  const hasDraft = byId("say") && (byId("text").value.trim() || files.length);
  const boxes = [...document.querySelectorAll("form[method=post][data-edited]:not(#say) textarea")];
  if (hasDraft || boxes.some((box) => box.value !== box.defaultValue)) event.preventDefault();
});

const fieldsOf = (form) => new URLSearchParams(new FormData(form));
// A button's request that got no answer. It is sent again as it was, although the page may by then show its effect.
const unanswered = new WeakMap();

document.addEventListener("submit", async (event) => {
  const form = event.target, path = form.getAttribute("action");
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.closest(".gone, [aria-busy]") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const isButton = form.matches(".action"), label = form.querySelector("button").textContent;
  const fields = unanswered.get(form)?.label === label ? unanswered.get(form).fields : fieldsOf(form);
  unanswered.delete(form);
  form.setAttribute("aria-busy", "true");
  if (isButton) rest(form.querySelector("button"));
  let outcome;
  try {
    outcome = await (path === "/do/say" ? say(form, fields) : post(path, fields));
    if (!isButton && !form.matches("#say")) {
      form.dataset.saved = "";
      if (`${fieldsOf(form)}` === `${fields}`) delete form.dataset.edited; // or more was typed meanwhile
    }
  } catch (error) {
    if (isButton && !(error instanceof Refused)) unanswered.set(form, { label, fields });
    tell(error instanceof Refused ? error.message : "The gateway did not answer. It is safe to try again.", true);
  }
  if (form.matches("#say")) form.removeAttribute("aria-busy"); // the next message need not wait
  version = null;
  await refresh();
  if (outcome !== undefined) tell(outcome); // only now, so that the page which it is read on holds still
  if (!isButton) return form.matches("#say") || form.removeAttribute("aria-busy");
  setTimeout(() => {
    form.removeAttribute("aria-busy");
    rest(form.querySelector("button"), 0);
  }, SETTLE_MS); // Enter, pressed twice, must not resume the job that it has just paused
});

document.addEventListener("visibilitychange", () => byId("main").dataset.every !== "0" && refresh());
schedule();
