// Values that a tab keeps for itself over a reload. A tab without its own gets the one stored last.

export const tabStorage = {
  get(name) {
    const value = sessionStorage.getItem(name) ?? localStorage.getItem(name);
    if (value !== null) sessionStorage.setItem(name, value);
    return value;
  },

  set(name, value) {
    sessionStorage.setItem(name, value);
    localStorage.setItem(name, value);
  },

  /** Removes this tab's value, and leaves a different one that another tab has stored. */
  remove(name) {
    if (localStorage.getItem(name) === sessionStorage.getItem(name)) localStorage.removeItem(name);
    sessionStorage.removeItem(name);
  },
};
