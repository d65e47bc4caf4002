// The device's database, which holds unsent messages and the files that wait in the composer.
//
// It can fail at any time: iOS closes it while the app is in the background, and sometimes will not open it again until
// the page is reloaded. Some browsers allow none at all. So a change stays in the page until the database has taken it,
// and sending a message never depends on the database.

const STORE = "kept";
/** Set in localStorage from when the database is to be emptied until it has been, even if that takes another page. */
const MUST_CLEAR = "must clear the database";

/** Changes that the database has not taken yet. `undefined` is a removal. @type {Map<string, unknown>} */
const unsaved = new Map();
/** @type {IDBDatabase | undefined} */
let connection;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * Runs `task` after all that were asked for before it, so that one that is tried again keeps its place.
 * @template T
 * @param {() => Promise<T>} task
 */
function inTurn(task) {
  const result = queue.then(task);
  queue = result.catch(() => {});
  return result;
}

/** @returns {Promise<IDBDatabase>} */
function open() {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("ingle");
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}

/**
 * Resolves when the transaction is on disk. If it fails, it is tried once more on a new connection.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => T} use
 * @returns {Promise<T>}
 */
async function transact(mode, use) {
  const tryOnce = async () => {
    connection ??= await open();
    const transaction = connection.transaction(STORE, mode, { durability: "strict" });
    const result = use(transaction.objectStore(STORE));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return result;
  };
  try {
    return await tryOnce();
  } catch {
    connection?.close();
    connection = undefined;
    return tryOnce();
  }
}

async function saveChanges() {
  const mustClear = localStorage.getItem(MUST_CLEAR) !== null;
  if (!mustClear && unsaved.size === 0) return;
  await transact("readwrite", (store) => {
    if (mustClear) store.clear();
    for (const [key, value] of unsaved) {
      if (value === undefined) store.delete(key);
      else store.put(value, key);
    }
  });
  unsaved.clear();
  if (mustClear) localStorage.removeItem(MUST_CLEAR);
}

/**
 * Fails only if the device is full.
 * @param {string} key
 * @param {unknown} value `undefined` removes it.
 */
export function keep(key, value) {
  return inTurn(async () => {
    unsaved.set(key, value);
    try {
      await saveChanges();
    } catch (error) {
      const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
      if (isFull && value !== undefined) {
        unsaved.delete(key);
        throw new Error("This device has no room to keep that.", { cause: error });
      }
    }
  });
}

/**
 * In the order of their keys. While the database is out of use, these are only what this page has kept since.
 * @param {string} prefix
 * @returns {Promise<any[]>}
 */
export function keptUnder(prefix) {
  return inTurn(async () => {
    try {
      await saveChanges();
      const request = await transact("readonly", (store) => store.getAll(IDBKeyRange.bound(prefix, `${prefix}\uffff`)));
      return request.result;
    } catch {
      const keys = [...unsaved.keys()].filter((key) => key.startsWith(prefix)).sort();
      return keys.map((key) => unsaved.get(key)).filter((value) => value !== undefined);
    }
  });
}

/**
 * Whether what is kept under `key` would be lost with this page.
 * @param {string} key
 */
export function isUnsaved(key) {
  return unsaved.get(key) !== undefined;
}

/** Nothing that was kept can be read afterwards, even if the database is out of use just now. */
export function clearDatabase() {
  return inTurn(async () => {
    unsaved.clear();
    localStorage.setItem(MUST_CLEAR, "yes");
    await saveChanges().catch(() => {});
  });
}
