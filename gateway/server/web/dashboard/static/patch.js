// Changes a page into a newer version of itself, without moving what the reader is pointing at or taking their focus.
const CONTROL = "a, button, summary, input, select, textarea";
export const SETTLE_MS = 700; // a button that has just moved or changed is not the one that was aimed at
const TOUCH_MS = 1500;
let pointer, pressed, offset = 0;

for (const name of ["pointermove", "pointerdown"]) {
  document.addEventListener(name, ({ clientX: x, clientY: y, pointerType, target }) => {
    pointer = { x, y, until: pointerType === "mouse" ? Infinity : performance.now() + TOUCH_MS };
    if (name === "pointerdown") pressed = target.closest("button, a, summary");
  });
}
document.documentElement.addEventListener("mouseleave", () => (pointer = null));
document.addEventListener("keydown", () => (pressed = null));

// The control under the pointer, or else the row with buttons that it is in.
function pointedAt() {
  const under = pointer?.until > performance.now() ? document.elementFromPoint(pointer.x, pointer.y) : null;
  const row = under?.closest("main li:has(button)");
  return under?.closest(`main :is(${CONTROL})`) ?? row?.querySelector("button") ?? null;
}

const resting = new WeakMap();
const isResting = (button) => resting.get(button)?.until > performance.now();

// Whether a click may have been meant for something else: the button has only just come to be there.
export function isSurprise(button, { clientX: x, clientY: y }) {
  const was = resting.get(button)?.formerBox;
  return isResting(button) && !(was && was.left <= x && x <= was.right && was.top <= y && y <= was.bottom);
}

function showState(button) {
  const isOff = isResting(button) || button.closest(".gone, [aria-busy]");
  if (isOff) button.setAttribute("aria-disabled", "true");
  else button.removeAttribute("aria-disabled");
}

// Not `disabled`, which would take the focus away.
export function rest(button, ms = SETTLE_MS, formerBox = null) {
  resting.set(button, { until: performance.now() + ms, formerBox });
  showState(button);
  setTimeout(() => showState(button), ms + 20);
}

// Whatever holds a control has an id or a key, so that it never comes to stand for another row.
const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? node.dataset?.key ?? ""}`;
const THE_READERS = ["open", "style", "aria-disabled", "aria-busy", "data-edited"];

function patch(old, fresh, held) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // A form is left alone while it is edited, or a list of it may be open. Once saved, it needs its new version.
  const isSaved = "saved" in old.dataset;
  if (!isSaved && ("edited" in old.dataset || old.matches("form:has(select:focus)"))) return;
  for (const name of old.getAttributeNames()) if (!THE_READERS.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const before = [...old.childNodes], spare = Map.groupBy(before, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) patch(kept, child, held);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) {
    if (!held.some((control) => child.contains(control))) {
      child.remove();
      continue;
    }
    if (child.contains(pressed)) pressed.blur(); // only the keyboard's focus is worth keeping
    child.classList.add("gone"); // it keeps its place, and does nothing, until the reader leaves it
    const above = before.slice(0, before.indexOf(child)).findLast((each) => each.nodeType === Node.ELEMENT_NODE && wanted.includes(each));
    wanted.splice(wanted.indexOf(above) + 1, 0, child);
  }
  let next = old.firstChild;
  for (const child of wanted) {
    // Moving a node would take its focus, so the others move around it.
    if (child === next || (child.parentNode === old && child.contains(document.activeElement))) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
  if (isSaved && !("edited" in old.dataset)) old.reset();
}

const top = (element) => element.getBoundingClientRect().top;

// Scroll so that the element is where it was. Where the page can't scroll that far, shift it.
function holdInPlace(element, wasAt, main) {
  const log = element.closest("#log");
  (log ?? window).scrollBy(0, top(element) - wasAt);
  const left = wasAt - top(element);
  if (!log && Math.abs(left) >= 1) main.style.marginTop = `${(offset += left)}px`;
}

function firstInView(log) {
  return log?.scrollTop ? [...log.querySelectorAll(".message")].find((each) => top(each) >= top(log)) : null;
}

export function update(html) {
  const page = new DOMParser().parseFromString(html, "text/html"), main = document.getElementById("main");
  const buttons = () => [...main.querySelectorAll("form.action button")];
  const looks = (button) => ({ box: button.getBoundingClientRect(), label: button.textContent });
  const looked = new Map(buttons().map((button) => [button, looks(button)]));
  const pointed = pointedAt(), focused = document.activeElement;
  const held = [pointed, focused !== pressed && focused.matches(CONTROL) && focused].filter(Boolean);
  const anchor = pointed?.closest("#say") ? null : pointed;
  const anchors = [anchor ?? firstInView(document.getElementById("log"))].filter(Boolean).map((each) => [each, top(each)]);
  if (!anchor) main.style.marginTop = `${(offset = 0)}px`;

  for (const id of ["nav", "main"]) patch(document.getElementById(id), page.getElementById(id), held);
  for (const [element, wasAt] of anchors) if (element.isConnected) holdInPlace(element, wasAt, main);
  for (const button of buttons()) {
    const was = looked.get(button), { box, label } = looks(button);
    if (was?.label !== label) rest(button);
    else if (Math.hypot(box.x - was.box.x, box.y - was.box.y) > 2) rest(button, SETTLE_MS, isResting(button) ? null : was.box);
    else showState(button);
  }
}

export const isHolding = () => offset !== 0 || document.querySelector(".gone, select:focus") !== null;
