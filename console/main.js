// Starts the console: asks for a login if the node wants one, and shows the page in the address.

import { call, LOGGED_OUT } from "./core/api.js";
import { h, morph } from "./core/dom.js";
import { restoreTheme } from "./core/theme.js";
import { View } from "./core/view.js";
import { deadLetters, deadLetterTopics } from "./pages/dead-letters.js";
import { delayed } from "./pages/delayed.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { group } from "./pages/group.js";
import { groups } from "./pages/groups.js";
import { login } from "./pages/login.js";
import { nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { queue } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { search } from "./pages/search.js";
import { topic } from "./pages/topic.js";
import { topics } from "./pages/topics.js";
import { transactions } from "./pages/transactions.js";
import { heading } from "./parts/blocks.js";
import { ask, closeDialogs } from "./parts/dialog.js";
import { empty, failure } from "./parts/notices.js";
import { shell } from "./parts/shell.js";

/** @import { Children } from "./core/dom.js" */
/** @import { Page } from "./core/view.js" */
/** @import { IconName } from "./parts/icons.js" */

/**
 * `detail` is the page for an address with a name.
 * @type {{ path: string, title: string, picture: IconName, page: Page, detail?: Page }[]}
 */
const SECTIONS = [
  { path: "", title: "Overview", picture: "overview", page: overview },
  { path: "nodes", title: "Nodes", picture: "nodes", page: nodes },
  { path: "topics", title: "Topics", picture: "topics", page: topics, detail: topic },
  { path: "groups", title: "Groups", picture: "groups", page: groups, detail: group },
  { path: "queues", title: "Queues", picture: "queues", page: queues, detail: queue },
  { path: "exchanges", title: "Exchanges", picture: "exchanges", page: exchanges, detail: exchange },
  { path: "search", title: "Search", picture: "search", page: search },
  { path: "delayed", title: "Delayed", picture: "delayed", page: delayed },
  {
    path: "dead-letters",
    title: "Dead letters",
    picture: "letters",
    page: deadLetterTopics,
    detail: deadLetters,
  },
  { path: "transactions", title: "Transactions", picture: "transactions", page: transactions },
];

/** @type {Page} */
const nowhere = () => () => [
  heading("No such page"),
  empty("The console has nothing at this address", null, "search"),
];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {Api.Session | undefined} */
let session;
/** @type {View | undefined} */
let current;

/** @param {Api.Session} next */
function enter(next) {
  session = next;
  open();
}

function logOut() {
  const submit = async () => enter(await call("DELETE", "session"));
  submit().catch(() =>
    ask({
      title: "You are still logged in",
      body: () => "The node did not answer.",
      action: "Try again",
      submit,
    }),
  );
}

function open() {
  if (!session) return;
  const { login_required, user } = session;
  const isLocked = login_required && user === null;
  const previous = current;
  previous?.close();
  closeDialogs();

  const draw = () => {
    const page = h("div", { class: "stack", "data-key": place(view) }, content());
    const terms = { sections: SECTIONS, current: view.section, user, logOut, redraw: draw };
    const focused = document.activeElement;
    morph(root, isLocked ? page : shell(terms, page));
    // A row loses the focus when it changes places.
    if (focused instanceof HTMLElement && focused !== document.activeElement)
      focused.focus({ preventScroll: true });
    document.title = `${root.querySelector("h1")?.textContent} · RingMQ`;
  };
  const view = new View(location.hash, draw);
  const section = SECTIONS.find(({ path }) => path === view.section);
  /** @type {() => Children} */
  const content = isLocked
    ? login(view, enter)
    : ((view.isNamed ? section?.detail : section?.page) ?? nowhere)(view);
  current = view;
  draw();

  if (isLocked) root.querySelector("input")?.focus();
  else if (previous && (place(previous) !== place(view) || document.activeElement === document.body)) {
    root.querySelector("h1")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/** @param {View} view */
const place = (view) => `${view.section}/${view.name}`;

async function start() {
  try {
    enter(await call("GET", "session", undefined, new AbortController().signal));
  } catch (error) {
    morph(root, failure(error, start));
  }
}

restoreTheme();
addEventListener("hashchange", open);
addEventListener(LOGGED_OUT, () => enter({ login_required: true, user: null }));
start();
