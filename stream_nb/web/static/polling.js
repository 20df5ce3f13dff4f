// Repeating a task while the tab is visible. Each has its own loop, so one that hangs holds up no other.

import { report } from "./notices.js";
import { place } from "./place.js";

const INTERVAL = 2000; // ms

/** `task(signal)` may return how many ms to wait before its next run. Returns a function that runs it at once. */
export function poll(task) {
  let wake;
  (async () => {
    for (;;) {
      const woken = new Promise((resolve) => (wake = resolve));
      const { signal } = place;
      let pause;
      try {
        if (!document.hidden) pause = await task(signal);
        report(task);
      } catch (error) {
        if (!signal.aborted) report(task, error.message);
      }
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, pause ?? INTERVAL))]);
    }
  })();
  const runNow = () => wake();
  place.onMove(runNow);
  document.addEventListener("visibilitychange", runNow);
  return runNow;
}
