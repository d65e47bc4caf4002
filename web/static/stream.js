// An event stream that comes back by itself.
//
// A phone kills a stream in the background while it still looks open, so it is also replaced whenever the page comes
// into view, and when the server's heartbeats stop.

const SILENCE_MS = 40_000;
const LONGEST_PAUSE_MS = 5_000;

/**
 * @template Message
 * @param {object} handlers
 * @param {() => string} handlers.url Where to connect, asked each time, so that it can name the place to resume at.
 * @param {(message: Message) => void} handlers.onMessage
 * @param {(isConnected: boolean) => void} handlers.onConnection
 */
export function follow({ url, onMessage, onConnection }) {
  /** @type {EventSource | undefined} */
  let source;
  let timer = 0;
  let pause = 250;

  /** @param {number} delay */
  function connectIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(connect, delay);
  }

  function connect() {
    source?.close();
    source = new EventSource(url());
    connectIn(SILENCE_MS);
    source.onopen = () => {
      pause = 250;
      onConnection(true);
    };
    source.onmessage = ({ data }) => {
      connectIn(SILENCE_MS);
      onMessage(JSON.parse(data));
    };
    source.onerror = () => {
      source?.close();
      onConnection(false);
      connectIn(pause);
      pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
    };
  }

  document.addEventListener("visibilitychange", () => document.hidden || connect());
  addEventListener("pageshow", ({ persisted }) => persisted && connect());
  addEventListener("online", connect);
  connect();
}
