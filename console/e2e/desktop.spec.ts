// A real XFCE desktop. `.ci/suites/desktop` builds its image, and then runs this.

import { symlinkSync } from "node:fs";
import type { Page } from "@playwright/test";
import { bash, call, expect, expectAccessible, test } from "./harness";
import { pageOf, step, tab, timeline } from "./timeline";

const WHEN_FOCUSED =
  "until xdotool getactivewindow getwindowname | grep -q Terminal; do sleep 0.1; done";

test.use({ config: "sandbox: { desktop: 800x600 }", flags: ["--linger", "10m"] });

test.beforeEach(({ machine }) => {
  const images = process.env.OUTBOARD_TEST_IMAGES;
  if (!images) throw new Error("set OUTBOARD_TEST_IMAGES to a directory with the desktop's image");
  symlinkSync(images, `${machine.root}/state/images`);
});

/** The share of the screen's pixels that are pure red. */
function redness(page: Page): Promise<number> {
  return page.locator(".screen canvas:visible").evaluate((canvas: HTMLCanvasElement) => {
    const data = canvas.getContext("2d")?.getImageData(0, 0, 800, 600).data ?? [];
    let red = 0;
    for (let at = 0; at < data.length; at += 4) if (data[at] === 255 && data[at + 1] === 0) red++;
    return red / (800 * 600);
  });
}

test("the desktop is watched live, taken over and handed back", async ({ page, admin, visit }) => {
  test.slow();
  const computer = (action: string, text?: string) => call("computer", { action, text });
  const session = await admin.play("Open a terminal", [
    computer("key", "ctrl+alt+t"),
    bash(WHEN_FOCUSED),
    computer("screenshot"),
  ]);
  await visit(admin, pageOf(session));
  await expect(step(page, 3).getByRole("img")).toHaveJSProperty("naturalWidth", 800);

  await tab(page, "Desktop").click();
  await page.getByRole("button", { name: "Watch the desktop" }).click();
  await expect(page.getByText("Watching")).toBeVisible({ timeout: 60_000 });
  const screen = page.locator(".screen canvas:visible");
  await expect(screen).toHaveJSProperty("width", 800);
  await screen.click();
  await page.keyboard.type("touch 0\n");
  expect(await redness(page)).toBeLessThan(0.01);
  await admin.say(session, "Paint it", [
    computer("type", String.raw`printf '\033[48;2;255;0;0m\033[2J'` + "\n"),
  ]);
  await expect.poll(() => redness(page)).toBeGreaterThan(0.2);
  await admin.settled(session);
  await expectAccessible(page);

  await page.getByRole("button", { name: "Take over" }).click();
  await expect(page.getByText("You have control")).toBeVisible();
  await page.keyboard.type("touch by-hand\n", { delay: 20 });
  const changed = async () =>
    (await admin.get<{ files: { path: string }[] }>(`sessions/${session}/changes`)).files.map(
      (it) => it.path,
    );
  // What was typed while watching has come to nothing.
  await expect.poll(changed).toEqual(["by-hand"]);
  await page.getByRole("button", { name: "Hand back" }).click();
  await expect(page.getByText("Watching")).toBeVisible();

  await tab(page, "Timeline").click();
  await expect(timeline(page).getByText(/took over|handed/)).toHaveText([
    /admin took over the desktop/,
    /admin handed the desktop back/,
  ]);
});
