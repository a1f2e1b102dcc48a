// Asks before a change.

import { button, fill, h, problem } from "./dom.js";

/** The dialog stays, with what was typed, until `act` has succeeded. The focus begins on no harmful button. */
export function confirm({ title, body, verb, danger, act }) {
  const said = h("");
  const submit = h(danger ? "button.danger" : "button.primary", verb);
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      const unsure = new Error(
        `${error.message} It may have been done all the same, so look before you repeat it.`,
      );
      fill(said, problem(error.status ? error : unsure));
      submit.disabled = false;
    }
  }
  const back = button("Back", () => dialog.close());
  const form = h("form", { onsubmit }, h("h2", title), body, said, h(".buttons", back, submit));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
