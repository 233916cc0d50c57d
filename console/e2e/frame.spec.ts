import { expect, expectAccessible, PHONE, test } from "./harness";

test("the theme is chosen and kept, and pages are reached by key and by menu", async ({
  page,
  admin,
  visit,
}) => {
  const isDark = () =>
    page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  await page.emulateMedia({ colorScheme: "dark" });
  await visit(admin, "/sessions");
  expect(await isDark()).toBe(true);
  await page.getByRole("button", { name: "Theme: system" }).click();
  await page.reload();
  await expect(page.getByRole("button", { name: "Theme: light" })).toBeVisible();
  expect(await isDark()).toBe(false);
  await page.getByRole("button", { name: "Theme: light" }).click();
  await page.getByRole("button", { name: "Theme: dark" }).click();

  await page.setViewportSize(PHONE);
  await page.keyboard.press("?");
  await expect(page.getByText("Fork from the step")).toBeVisible();
  await expectAccessible(page);
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toBeHidden();
  await page.keyboard.type("ga");
  await expect(page.getByRole("heading", { name: "Approvals" })).toBeVisible();

  await page.getByRole("button", { name: "Menu" }).click();
  await page.getByRole("link", { name: "Sessions" }).click();
  await expect(page.getByRole("heading", { name: "Sessions" })).toBeVisible();
  await expect(page.getByRole("navigation", { name: "Main" })).toBeHidden();
});
