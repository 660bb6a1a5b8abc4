// The page's entry point. It draws the poller's last answer, and reacts to the reader.

import { currentQuery, linkTo } from "./address.js";
import { alarmsView } from "./alarms.js";
import { detailView } from "./detail.js";
import { byId, selectedRange, update } from "./dom.js";
import { copyCommand } from "./parts.js";
import { record } from "./plots.js";
import { Poller } from "./poll.js";
import { storesView } from "./stores.js";
import { memberView, shownText, tagsView } from "./tags.js";
import { judge, nodeView, noticeView, title, verdictView } from "./verdict.js";

const TYPING_PAUSE_MS = 150;
const AGE_STEP_MS = 1000;

const poller = new Poller();
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
let showsAllAlarms = false;
let typingTimer = 0;
/** What screen readers were last told about. */
const announced = { headline: "", filter: "" };
/** Where the reader left the overview for a tag's view. */
const departure = { link: /** @type {?HTMLElement} */ (null), scrollY: 0 };

function draw() {
  const { answer, trouble } = poller;
  const { tag } = currentQuery();
  const verdict = judge(answer?.status, trouble);
  document.title = title(verdict, tag);
  document.body.classList.toggle("stale", trouble !== null);
  update(byId("node"), ...nodeView(answer?.status, trouble === null));
  update(byId("verdict"), verdictView(verdict, trouble));
  drawNotice();
  if (announced.headline !== verdict.headline) announce((announced.headline = verdict.headline));
  if (!answer) return;

  const { status, query } = answer;
  byId("overview").hidden = tag !== "";
  byId("detail").hidden = tag === "";
  update(byId("detail"), ...(tag ? detailView(tag, answer) : []));
  if (tag) return;
  const shown = shownText(status, query.filter);
  update(byId("alarms"), ...alarmsView(status, showsAllAlarms));
  update(byId("stores"), ...storesView(status.stores, trouble === null, status.now_ms));
  update(byId("shown"), shown);
  update(byId("tags"), memberView(status), tagsView(status, query.filter));
  if (announced.filter !== query.filter) announce(shown);
  announced.filter = query.filter;
}

function drawNotice() {
  update(byId("notice"), noticeView(poller.answer, poller.trouble, selectedRange() !== null));
}

/** @param {string} text */
function announce(text) {
  byId("announcement").textContent = text;
}

function applyFilter() {
  history.replaceState(null, "", linkTo({ filter: filter.value.trim() }));
  poller.hurry();
}

/** Follows a link, or the browser's Back button. The focus goes to the new view, and later back to the link. */
function navigate() {
  const query = currentQuery();
  const wasInOverview = !byId("overview").hidden;
  if (wasInOverview) departure.scrollY = scrollY;
  filter.value = query.filter;
  getSelection()?.removeAllRanges();
  poller.hurry();
  draw();
  if (query.tag) {
    scrollTo(0, 0);
    document.getElementById("tag-name")?.focus();
  } else if (!wasInOverview) {
    scrollTo(0, departure.scrollY);
    if (departure.link?.isConnected) departure.link.focus();
    else byId("main").focus({ preventScroll: true });
  }
}

/** @type {Record<string, (button: Element) => void>} What each button does, by its `data-action`. */
const ACTIONS = {
  copy: (button) => announce(copyCommand(button) ? "Copied" : "The command is selected. Copy it with the keyboard."),
  reload: () => location.reload(),
  "toggle-alarms": () => (showsAllAlarms = !showsAllAlarms),
  "clear-filter": () => {
    filter.value = "";
    filter.focus();
    applyFilter();
  },
};

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  departure.link = target.closest("#overview a") ?? departure.link;
  const button = target.closest("button");
  if (!button?.dataset.action) return;
  ACTIONS[button.dataset.action](button);
  draw();
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && currentQuery().tag) location.hash = linkTo({ tag: "" });
});
addEventListener("hashchange", navigate);
filter.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(applyFilter, TYPING_PAUSE_MS);
});
document.addEventListener("selectionchange", drawNotice);
setInterval(drawNotice, AGE_STEP_MS);

history.scrollRestoration = "manual";
filter.value = currentQuery().filter;
draw();
poller.run(() => {
  if (poller.answer) record(poller.answer.status);
  draw();
});
