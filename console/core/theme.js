// Light or dark: the system's choice, until the user makes one.

const KEY = "ringmq.theme";
const root = document.documentElement;

export function isDark() {
  return root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
}

export function restoreTheme() {
  try {
    root.dataset.theme = localStorage.getItem(KEY) ?? "";
  } catch {
    // The browser is set to store nothing.
  }
}

export function switchTheme() {
  root.dataset.theme = isDark() ? "light" : "dark";
  try {
    localStorage.setItem(KEY, root.dataset.theme);
  } catch {
    // The choice then lasts until the page is loaded again.
  }
}
