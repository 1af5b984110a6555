// The login form. The address stays as it is, so a bookmark leads on to its page.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { field, form, input } from "../parts/forms.js";
import { problem } from "../parts/notices.js";
import { brand } from "../parts/shell.js";

/**
 * @param {import("../core/view.js").View} view
 * @param {(session: Api.Session) => void} enter
 */
export function login(view, enter) {
  /** @type {unknown} */
  let error;
  let isBusy = false;

  /** @param {import("../parts/forms.js").Values} values */
  const submit = async ({ user, password }) => {
    if (isBusy) return;
    [isBusy, error] = [true, undefined];
    view.redraw();
    try {
      enter(await call("POST", "session", { user, password }, view.signal));
    } catch (thrown) {
      [isBusy, error] = [false, thrown];
      view.redraw();
    }
  };

  return () =>
    h(
      "main",
      { class: "login" },
      brand(),
      form(
        { class: "card", method: "post" },
        submit,
        h("h1", { tabindex: -1 }, "Log in"),
        field("User", input("user", { required: true, autocomplete: "username" })),
        field(
          "Password",
          input("password", { type: "password", required: true, autocomplete: "current-password" }),
        ),
        Boolean(error) && problem(error),
        h("button", { class: "primary", "aria-disabled": isBusy && "true" }, "Log in"),
      ),
    );
}
