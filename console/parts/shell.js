// What surrounds every page: the sections, the theme and the user.

import { h } from "../core/dom.js";
import { isDark, switchTheme } from "../core/theme.js";
import { href } from "../core/view.js";
import { named } from "./blocks.js";
import { button } from "./forms.js";
import { icon } from "./icons.js";

/** @import { Children } from "../core/dom.js" */
/** @import { IconName } from "./icons.js" */

export const brand = () => h("div", { class: "brand" }, "RingMQ");

/**
 * @param {object} terms
 * @param {{ path: string, title: string, picture: IconName }[]} terms.sections
 * @param {string} terms.current
 * @param {string | null} terms.user
 * @param {() => void} terms.logOut
 * @param {() => void} terms.redraw
 * @param {Children} page
 */
export function shell({ sections, current, user, logOut, redraw }, page) {
  const links = sections.map(({ path, title, picture }) =>
    h("a", { href: href(path), "aria-current": path === current && "page" }, icon(picture), title),
  );
  const changeTheme = () => {
    switchTheme();
    redraw();
  };
  return h(
    "div",
    { class: "shell", "data-key": "shell" },
    button("Skip to the page", () => document.querySelector("h1")?.focus(), { kind: "skip" }),
    h(
      "aside",
      {},
      brand(),
      h("nav", { "aria-label": "Sections" }, links),
      h(
        "div",
        { class: "own" },
        user !== null && h("span", { class: "muted" }, "Logged in as ", named(user)),
        user !== null && button("Log out", logOut, { picture: "leave" }),
        button(isDark() ? "Light theme" : "Dark theme", changeTheme, { picture: isDark() ? "sun" : "moon" }),
      ),
    ),
    h("main", {}, page),
  );
}
