// Every page and form works without this script. It keeps a page fresh, and sends forms without losing what is typed.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const main = $("#main");
const SLOW_SECONDS = 4;
const answeredHere = new WeakSet();
const opened = new WeakSet(); // The folds that the person has opened.
const toasts = new Map();
const underway = new Map(); // Each action that has no reply yet, and whether that is overdue.
let version = 0; // Rises with each page that is asked for or shown, so that an older one cannot replace a newer one.
let calmTimer;

// ---- What the person is working on. An update never changes, moves or removes that.

const fieldsIn = (node) => $$("textarea, select, input:not([type=hidden])", node);
const isText = (field) => !field.matches("select, [type=radio], [type=checkbox]");
const isTyped = (node) => fieldsIn(node).some((field) => isText(field) && isChanged(field));
const isInUse = (form) => form.contains(document.activeElement) || form.closest("details[open]") || isTyped(form);
const beingRead = (node) => $$("details[open]", node).filter((fold) => opened.has(fold));
const topOf = (node) => node.getBoundingClientRect().top;

function isChanged(field) {
  if (field.matches("select")) return field.value !== ($("[selected]", field) ?? field.options[0]).value;
  return field.value !== field.defaultValue;
}

function centreOfAttention() {
  const candidates = [...fieldsIn(main).filter((field) => field === document.activeElement), ...beingRead(main).map((fold) => fold.lastElementChild)];
  return candidates.find((node) => topOf(node) < innerHeight && node.getBoundingClientRect().bottom > 0);
}

// An approval's button says how its fields differ from what the agent asked for.
function nameChanges() {
  for (const label of $$("[data-changes]")) {
    const changes = fieldsIn(label.closest("form")).filter((field) => field.dataset.title && isChanged(field)).map((field) => {
      const text = field.selectedOptions?.[0].text ?? field.value;
      return `${field.dataset.title} ${!text ? "empty" : text.length > 40 || text.includes("\n") ? "as edited" : text}`;
    });
    label.textContent = changes.length ? ` with ${changes.join(", ")}` : "";
  }
}

// Drafts outlast a visit to another page, in this tab.
const drafts = () => $$("form[method=post]:not([data-plain])").flatMap(fieldsIn).filter((field) => isText(field) || field.matches("select"));
const draftKey = (field) => [field.form.id, field.form.getAttribute("action"), field.name].join(" ");

function keepDrafts() {
  for (const field of drafts()) {
    if (isChanged(field) && !field.closest("[aria-busy]")) sessionStorage.setItem(draftKey(field), field.value);
    else sessionStorage.removeItem(draftKey(field));
  }
}

function restoreDrafts() {
  if ($("#sign-in")) sessionStorage.clear();
  for (const field of drafts().filter((each) => sessionStorage.getItem(draftKey(each)) !== null)) {
    field.value = sessionStorage.getItem(draftKey(field));
    for (let fold = field; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  }
  nameChanges();
}

// ---- Patching the page in place

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("textarea, input:not([type=hidden])") && isInUse(old.form)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  // An element with an id is only ever matched by its id. So a card's buttons never come to mean another card's.
  const unmatched = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((wanted) => {
    const index = unmatched.findIndex((node) => node.nodeName === wanted.nodeName && node.id === wanted.id && !node.matches?.(".gone-note"));
    return [index < 0 ? null : unmatched.splice(index, 1)[0], wanted];
  });
  unmatched.forEach(retire);
  let next = old.firstChild;
  for (const [node, wanted] of pairs) {
    while (unmatched.includes(next)) next = next.nextSibling;
    // An element that is moved loses the focus, so the others move around it.
    if (node && (node === next || node.contains(document.activeElement))) next = node.nextSibling;
    else old.insertBefore(node ?? wanted, next);
    if (node) patch(node, wanted);
  }
}

function retire(node) {
  if (!(node instanceof Element)) return node.remove();
  if (node.matches("[aria-busy], :has([aria-busy])")) return;
  if (node.matches("[data-step]") && beingRead(node).length) return;
  if (node.matches(".gone") && isTyped(node)) return;
  for (const ask of [node, ...$$("[data-answered]", node)]) {
    if (ask.dataset.answered && !answeredHere.has(ask)) sayWhoAnswered(ask);
  }
  if (!isTyped(node)) return node.remove();
  node.classList.add("gone");
  node.prepend($("#gone").content.cloneNode(true));
}

async function sayWhoAnswered(ask) {
  const response = await fetch(ask.dataset.answered).catch(() => null);
  const text = response?.ok && !response.redirected && (await response.text());
  if (text && !toasts.get(ask.id)?.isConnected) toast(ask.id, text);
}

function show(page) {
  const places = () => new Map($$(".ask button.primary").map((button) => [button, [topOf(button), button.form.elements.seen?.value]]));
  const before = places();
  const held = centreOfAttention();
  const heldAt = held && topOf(held);
  const follows = $("#live") && scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 8;
  localise(page);
  document.title = page.title;
  for (const part of ["#top", "#main"]) patch($(part), $(part, page));
  nameChanges();
  if (held?.isConnected) scrollBy(0, topOf(held) - heldAt);
  else if (follows) scrollTo(0, document.body.scrollHeight);
  // A tap that was meant for a card or a wait that has just gone must not land on the one that takes its place.
  const isAsItWas = ([button, [top, wait]]) => Math.abs(before.get(button)?.[0] - top) < 2 && before.get(button)[1] === wait;
  if (![...places()].every(isAsItWas)) {
    document.body.classList.add("shifting");
    clearTimeout(calmTimer);
    calmTimer = setTimeout(() => document.body.classList.remove("shifting"), 700);
  }
}

function localise(root) {
  const format = { weekday: "short", day: "numeric", month: "short", hour: "numeric", minute: "2-digit" };
  for (const time of $$("time", root)) {
    const moment = new Date(time.dateTime);
    time.title = moment.toLocaleString();
    if ("local" in time.dataset) time.textContent = moment.toLocaleString(undefined, format);
  }
}

// Each card or form has one message at a time, so none hides another's. Good news goes away by itself.
function toast(key, text, tone = "passing") {
  toasts.get(key)?.remove();
  if (!text) return;
  const shown = $("#toast").content.firstElementChild.cloneNode(true);
  shown.classList.add(tone);
  $("span", shown).textContent = text;
  $("#toasts").append(shown);
  toasts.set(key, shown);
  $$(".toast.passing").slice(0, -2).forEach((older) => older.remove());
  if (tone === "passing") setTimeout(() => shown.remove(), 8000);
}

// ---- Talking to the server

const noticeIn = (page) => $("#toasts span", page)?.textContent;

async function load(url, onSlow, options = {}) {
  const slow = setTimeout(onSlow, SLOW_SECONDS * 1000);
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(40_000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!$("#main", page)) throw new Error("This is not a page of ours. A proxy may have answered.");
    return { response, page, isSignedOut: Boolean($("#sign-in", page)) };
  } finally {
    clearTimeout(slow);
  }
}

async function refresh() {
  if (document.hidden || $("#sign-in, form.still")) return; // A list that is being ticked stays as it was read.
  const mine = ++version;
  const loaded = await load(location.href, () => ($("#offline").hidden = false)).catch(() => null);
  $("#offline").hidden = loaded !== null && loaded.response.status < 500;
  if (mine !== version || !$("#offline").hidden) return;
  if (!loaded.isSignedOut) show(loaded.page);
  else if (isTyped(main)) toast("signed out", "You have been signed out. Copy what you wrote, and then reload this page.", "bad");
  else location.assign(loaded.response.url);
}

async function keepFresh() {
  try {
    if (main.dataset.refresh) await refresh();
  } finally {
    setTimeout(keepFresh, 1000 * (main.dataset.refresh || 2));
  }
}

// The same form counts once, however often it is sent. So it is sent until the server has said what became of it.
async function deliver(url, body, action, tell) {
  const name = decodeURIComponent(url.split("/")[2] ?? "");
  const waiting = () => {
    underway.set(action, true);
    tell(`${name && `${name}: `}No reply yet. This page keeps trying, and it will count only once.`, "waiting");
  };
  for (let seconds = 1; ; seconds = Math.min(2 * seconds, 10)) {
    const loaded = await load(url, waiting, { method: "POST", body }).catch(() => null);
    if (loaded && !(loaded.response.redirected && loaded.response.status >= 500)) return loaded;
    waiting();
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}

function bodyOf(form) {
  const body = new URLSearchParams(new FormData(form));
  form.pinned ??= { once: `${body.get("once")}-${crypto.getRandomValues(new Uint32Array(2))}`, seen: body.get("seen") ?? "" };
  Object.entries(form.pinned).forEach(([name, value]) => body.set(name, value));
  return body;
}

// Each action goes its own way, whatever else is under way. Only a second press of the very same one is none.
async function send(form) {
  const url = form.getAttribute("action");
  const body = bodyOf(form);
  const action = `${url} ${body}`;
  if (underway.has(action)) return;
  const ask = form.closest(".ask[data-answered]") ?? form;
  const tell = (text, tone) => toast(ask.id, text, tone);
  underway.set(action, false);
  form.latest = action;
  form.setAttribute("aria-busy", "true");
  tell("");
  const { response, page, isSignedOut } = await deliver(url, body, action, tell);
  underway.delete(action);
  const isUntouched = form.pinned && action === `${url} ${bodyOf(form)}`;
  if (form.latest === action) {
    form.removeAttribute("aria-busy");
    if (response.status < 500) form.pinned = null;
  }
  if (isSignedOut) return tell("You have been signed out, so nothing was changed. Reload this page to sign in.", "bad");
  if (!response.ok) return tell($("#problem", page).textContent, "bad");
  answeredHere.add(ask);
  if (isUntouched) {
    (ask === form ? [form] : $$("form", ask)).forEach((each) => each.reset());
    form.closest(".fold")?.removeAttribute("open");
  }
  if (new URL(response.url).pathname !== new URL(body.get("next"), location).pathname) return location.assign(response.url);
  version++;
  show(page);
  tell(noticeIn(page));
  if (!form.isConnected && document.activeElement === document.body) main.focus({ preventScroll: true });
}

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post" || "plain" in event.target.dataset) return;
  event.preventDefault();
  send(event.target);
});

document.addEventListener("input", nameChanges);
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
document.addEventListener("change", ({ target }) => target.matches("#filters select") && target.form.requestSubmit());
document.addEventListener("visibilitychange", refresh);
addEventListener("focus", refresh);
addEventListener("pagehide", keepDrafts);
addEventListener("pageshow", () => $$("form:not([method=post])").forEach((form) => form.reset()));
addEventListener("beforeunload", (event) => [...underway.values()].includes(true) && event.preventDefault());

document.addEventListener("click", (event) => {
  if (event.target.closest("summary")) opened.add(event.target.closest("details"));
  if (event.target.closest("[data-discard]")) event.target.closest(".gone").remove();
  if (event.target.closest(".toast a")) {
    event.preventDefault();
    event.target.closest(".toast").remove();
  }
});

// ---- Starting

function signInByLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token || !$("#sign-in")) return;
  history.replaceState(null, "", location.pathname + location.search);
  $("#sign-in").elements.token.value = token;
  $("#sign-in").requestSubmit();
}

if (noticeIn(document)) {
  history.replaceState(null, "", $(".toast a").href);
  toasts.set("page", $(".toast"));
  toast("page", noticeIn(document));
}
addEventListener("hashchange", signInByLink);
signInByLink();
localise(document);
restoreDrafts();
setTimeout(keepFresh, 1000);
