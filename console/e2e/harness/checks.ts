import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page } from "@playwright/test";

export const PHONE = { width: 390, height: 844 };

/** Markup that would be seen to act if any of it were ever taken as HTML. */
export const MARKUP = `<script>alert(1)</script><img src=x onerror=alert(2) data-injected>`;

export async function expectNoInjection(page: Page): Promise<void> {
  await expect(page.locator("[data-injected], body script, a[href^='javascript' i]")).toHaveCount(
    0,
  );
}

/** No serious or critical finding of axe, in either theme. */
export async function expectAccessible(page: Page): Promise<void> {
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    // The console has no frames, and the other mode opens a page for each run.
    const axe = new AxeBuilder({ page }).setLegacyMode().options({ resultTypes: ["violations"] });
    // A theme changes only the colours.
    if (colorScheme === "dark") axe.withRules(["color-contrast", "link-in-text-block"]);
    const { violations } = await axe.analyze();
    const findings = violations
      .filter(({ impact }) => impact === "serious" || impact === "critical")
      .flatMap(({ id, nodes }) =>
        nodes.map((node) => `${id}: ${node.html} ${node.failureSummary ?? ""}`),
      );
    expect.soft(findings, `${page.url()} in ${colorScheme}`).toEqual([]);
  }
  await page.emulateMedia({ colorScheme: "light" });
}

export async function expectToFitTheScreen(page: Page): Promise<void> {
  const overflow = await page.evaluate(() =>
    Math.max(
      ...[...document.querySelectorAll("html, main, .table")].map(
        (it) => it.scrollWidth - it.clientWidth,
      ),
    ),
  );
  expect.soft(overflow, `${page.url()} scrolls sideways`).toBe(0);
}

/** Follows a link within the console, and waits until nothing on the page is still loading. */
export async function goTo(page: Page, address: string): Promise<void> {
  await page.evaluate(async (to) => {
    history.pushState(null, "", `/console${to}`);
    await new Promise(requestAnimationFrame);
  }, address);
  await expect(page.locator("main:has(h1):not(:has(.loading))")).toBeVisible();
}
