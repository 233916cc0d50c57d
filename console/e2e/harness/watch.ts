// What no page may ever do, whatever the test is about.

import type { BrowserContext } from "@playwright/test";

/** Gives a list that grows with each violation. `origins` are the servers that the test started. */
export async function watch(context: BrowserContext, origins: Set<string>): Promise<string[]> {
  const violations: string[] = [];
  const check = (address: string) => {
    const url = new URL(address.replace(/^ws/, "http"));
    if (url.protocol !== "data:" && !origins.has(url.origin)) {
      violations.push(`a request to another host: ${address}`);
    }
  };
  context.on("request", (request) => {
    check(request.url());
  });
  context.on("weberror", (error) => violations.push(`page error: ${String(error.error().stack)}`));
  context.on("page", (page) => {
    page.on("websocket", (socket) => {
      check(socket.url());
    });
  });
  // The console has dialogs of its own, so one of the browser's is injected script at work.
  context.on("dialog", (dialog) => {
    if (dialog.type() !== "beforeunload") violations.push(`a dialog: ${dialog.message()}`);
    void dialog.accept();
  });
  await context.exposeFunction("reportViolation", (what: string) => violations.push(what));
  await context.addInitScript(() => {
    const { reportViolation } = window as unknown as { reportViolation: (what: string) => void };
    document.addEventListener("securitypolicyviolation", (event) => {
      reportViolation(`CSP: ${event.violatedDirective} blocked ${event.blockedURI}`);
    });
  });
  return violations;
}
