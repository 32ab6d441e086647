// The content of the files in drafts, by id. IndexedDB keeps it over a reload.

const STORE = "files";
const loaded = new Map(); // so that a file can be sent even if the browser cannot store it
let opening;

export const fileStore = {
  put(id, data) {
    loaded.set(id, data);
    return transact("readwrite", (store) => store.put(data, id));
  },

  get: async (id) => loaded.get(id) ?? transact("readonly", (store) => store.get(id)),

  remove(files) {
    for (const { id } of files) {
      loaded.delete(id);
      transact("readwrite", (store) => store.delete(id)).catch(console.warn);
    }
  },
};

async function transact(mode, act) {
  const transaction = (await (opening ??= open())).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("hotseat");
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
