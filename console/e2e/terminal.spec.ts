import type { Page } from "@playwright/test";
import { bash, expect, expectAccessible, expectNoInjection, MARKUP, test } from "./harness";
import { appending, pageOf, status, tab, timeline } from "./timeline";

const screen = (page: Page) => page.locator(".xterm-rows");

async function openTerminal(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Open a terminal" }).click();
  await expect(page.getByText("Connected", { exact: true })).toBeVisible();
}

test("a person works in the sandbox, and their changes are kept", async ({
  page,
  admin,
  visit,
}) => {
  await visit(admin, pageOf(await admin.play("Count", appending(1, 1)), "/terminal"));
  await openTerminal(page);
  await page.keyboard.type("cat lines.txt; echo by hand >> lines.txt; kept=$((6*7))\n");
  await expect(screen(page)).toContainText("line 1");
  await expectAccessible(page);

  await page.keyboard.press("Shift+Escape");
  await expect(tab(page, "Terminal")).toBeFocused();
  await tab(page, "Timeline").click();
  await expect(timeline(page).getByText("admin opened a terminal")).toBeVisible();
  await page.setViewportSize({ width: 900, height: 600 });
  await tab(page, "Terminal").click();
  await expect.poll(() => screen(page).locator("> div").count()).toBeLessThan(30);
  const rows = await screen(page).locator("> div").count();
  await page.locator(".xterm").click();
  await page.keyboard.type("echo same shell $kept, $(stty size)\n");
  await expect(screen(page)).toContainText(`same shell 42, ${rows} `);
  await page.keyboard.type("exit 5\n");
  await expect(page.getByText("The shell ended with status 5")).toBeVisible();

  await tab(page, "Changes").click();
  await expect(page.locator(".line-text")).toHaveText(["line 1", "by hand"]);
});

test("a person takes over from an agent at work", async ({ page, admin, server, visit }) => {
  await visit(
    admin,
    pageOf(await admin.begin("Wait", [bash("touch begun; sleep 600")]), "/terminal"),
  );
  await openTerminal(page);
  await page.keyboard.type("until ls begun; do sleep 0.1; done 2>/dev/null | tr a-z A-Z\n");
  await expect(screen(page)).toContainText("BEGUN");
  await page.getByRole("button", { name: "Stop the agent" }).click();
  await expect(status(page)).toHaveText("Interrupted");
  await page.locator(".xterm").click();
  await page.keyboard.type("echo still here $((1+1))\n");
  await expect(screen(page)).toContainText("still here 2");

  await server.restart();
  await page.getByRole("button", { name: "Open another" }).click();
  await expect(page.getByText("Connected", { exact: true })).toBeVisible();
});

test("escapes in the terminal make no link, title or clipboard text", async ({
  page,
  context,
  admin,
  visit,
}) => {
  const escapes = String.raw`\033]0;a title\007\033]52;c;c3RvbGVu\007\033]8;;${admin.url}/healthz\007a link\033]8;;\007`;
  const session = await admin.play("Write", [bash(`printf '${escapes}\\n${MARKUP}\\n' > escapes`)]);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await visit(admin, pageOf(session, "/terminal"));
  await page.evaluate(() => navigator.clipboard.writeText("mine"));
  await openTerminal(page);
  await page.keyboard.type("clear; cat escapes\n");
  await expect(screen(page)).toContainText(`a link${MARKUP}`);
  await page.locator(".xterm-screen").click({ position: { x: 12, y: 8 } });
  await expect(page.locator(".xterm-cursor-pointer")).toHaveCount(0);
  await expectNoInjection(page);
  expect([await page.title(), context.pages().length]).toEqual(["Write · Outboard", 1]);
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe("mine");
});
