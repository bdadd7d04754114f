// Every page and form works without this script. It keeps a page fresh, and sends forms without losing what is typed.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const main = $("#main");
const answeredHere = new WeakSet();
let isSending = false;
let version = 0; // Rises with each form that is sent, so that an older refresh cannot undo its page.
let toastTimer, calmTimer;

// ---- Patching the page in place

const isTyped = (node) =>
  node instanceof Element &&
  $$("textarea, input:not([type=hidden])", node).some((field) => field.type !== "radio" && field.type !== "checkbox" && field.value !== field.defaultValue);

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  // An element with an id is only ever matched by its id. So a card's buttons never come to mean another card's.
  const unmatched = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((wanted) => {
    const index = unmatched.findIndex((node) => node.nodeName === wanted.nodeName && node.id === wanted.id);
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
  if (node.matches(".gone") && isTyped(node)) return;
  for (const ask of [node, ...$$("[data-answered]", node)]) {
    if (ask.dataset.answered && !answeredHere.has(ask)) sayWhoAnswered(ask.dataset.answered);
  }
  if (!isTyped(node)) return node.remove();
  node.classList.add("gone");
  node.prepend($("#gone").content.cloneNode(true));
}

async function sayWhoAnswered(url) {
  const response = await fetch(url).catch(() => null);
  const text = response?.ok && !response.redirected && (await response.text());
  if (text && !$("#toast.bad:not([hidden])")) toast(text);
}

function show(page) {
  const places = () => new Map($$(".ask button.primary").map((button) => [button, button.getBoundingClientRect().top]));
  const before = places();
  const follows = $("#live") && scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 8;
  localise(page);
  document.title = page.title;
  patch(main, $("#main", page));
  if (follows) scrollTo(0, document.body.scrollHeight);
  // A tap that was meant for a card that has just gone must not land on the one that takes its place.
  if ([...places()].some(([button, top]) => before.get(button) !== top)) {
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

function toast(text, isBad = false) {
  clearTimeout(toastTimer);
  $("#toast").hidden = !text;
  $("#toast").classList.toggle("bad", isBad);
  $("#notice").textContent = text;
  if (!isBad) toastTimer = setTimeout(() => ($("#toast").hidden = true), 8000);
}

// ---- Talking to the server

async function load(url, seconds, options = {}) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!$("#main", page)) throw new Error("This is not a page of ours. A proxy may have answered.");
  return { response, page, isSignedOut: Boolean($("#sign-in", page)) };
}

async function refresh() {
  if (document.hidden || isSending || !main.dataset.refresh) return;
  const mine = ++version;
  const loaded = await load(location.href, 15).catch(() => null);
  if (mine !== version) return;
  $("#offline").hidden = loaded !== null && loaded.response.status < 500;
  if (!$("#offline").hidden) return;
  if (!loaded.isSignedOut) show(loaded.page);
  else if (isTyped(main)) toast("You have been signed out. Copy what you wrote, and then reload this page.", true);
  else location.assign(loaded.response.url);
}

async function keepFresh() {
  await refresh().finally(() => setTimeout(keepFresh, 1000 * (main.dataset.refresh || 2)));
}

async function send(form) {
  // If the connection is lost, the same form is sent again under the same id, and counts once.
  form.once ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  const body = new URLSearchParams([...new FormData(form), ["once", form.once]]);
  const { response, page, isSignedOut } = await load(form.getAttribute("action"), 40, { method: "POST", body });
  if (response.status < 500) form.once = null;
  if (isSignedOut) return toast("You have been signed out, so nothing was changed. Reload this page to sign in.", true);
  if (!response.ok) return toast($("#problem", page).textContent, true);
  if (new URL(response.url).pathname !== new URL(body.get("next"), location).pathname) return location.assign(response.url);
  const ask = form.closest(".ask") ?? form;
  answeredHere.add(ask);
  (ask.dataset.answered ? $$("form", ask) : [form]).forEach((each) => each.reset());
  form.closest(".fold")?.removeAttribute("open");
  show(page);
  toast($("#notice", page).textContent);
  if (!form.isConnected) main.focus({ preventScroll: true });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  version++;
  form.setAttribute("aria-busy", "true");
  await send(form).catch(() => toast("The server did not answer. It is safe to try again: it will count only once.", true));
  form.removeAttribute("aria-busy");
  isSending = false;
});

document.addEventListener("input", ({ target }) => target.form && (target.form.once = null));
document.addEventListener("visibilitychange", refresh);
document.addEventListener("change", ({ target }) => target.matches("#filters select") && target.form.requestSubmit());

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-discard]")) event.target.closest(".gone").remove();
  if (event.target.closest("#toast a")) {
    event.preventDefault();
    toast("");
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

if ($("#notice").textContent) {
  history.replaceState(null, "", $("#toast a").href);
  toast($("#notice").textContent);
}
addEventListener("hashchange", signInByLink);
signInByLink();
localise(document);
setTimeout(keepFresh, 1000);
