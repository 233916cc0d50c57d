import { bash, call, expect, test } from "./harness";

test.use({ config: `permissions: { deny: ["Bash(rm:*)"] }` });

test("the trail is filtered, leads to its step, and is verified", async ({
  page,
  admin,
  visit,
}) => {
  const ada = await admin.colleague("ada");
  await ada.play("Clean the build", [call("Glob", { pattern: "*.o" }), bash("rm -r out")]);
  await admin.play("Look around", [call("Glob", { pattern: "*.md" })]);
  const rows = page.getByRole("table").locator("tbody tr");
  await visit(admin, "/audit");
  await expect(rows.first()).toContainText("session done");

  await page.getByLabel("Kind").selectOption("call");
  await expect(rows).toHaveText([/admin.*\*\.md/, /ada.*rm -r out/, /ada.*\*\.o/]);
  await page.getByLabel("Who").fill("ada");
  await page.getByLabel("Tool").fill("Glob");
  await page.keyboard.press("Enter");
  await expect(rows).toHaveText([/\*\.o/]);
  await page.getByLabel("Before").fill("2001-01-01T00:00");
  await page.getByRole("button", { name: "Filter", exact: true }).click();
  await page.reload();
  await expect(page.getByText("Nothing matches")).toBeVisible();
  await expect(page.getByLabel("Before")).toHaveValue("2001-01-01T00:00");
  await page.getByRole("button", { name: "Clear" }).click();

  await page.getByRole("button", { name: "Verify the log" }).click();
  const verify = page.getByRole("button", { name: "Verify", exact: true });
  await verify.click();
  await expect(page.getByRole("dialog")).toContainText(/intact: \d+ events in 2 sessions/);
  const head = await page.getByLabel("The head now").inputValue();
  await page.getByLabel("An earlier head").fill("f".repeat(64));
  await verify.click();
  await expect(page.getByRole("alert")).toContainText("not intact");
  await page.getByLabel("An earlier head").fill(head);
  await verify.click();
  await expect(page.getByText("The log is intact")).toBeVisible();
  await page.keyboard.press("Escape");

  await page.getByLabel("Only what was denied").check();
  await expect(rows).toHaveCount(1);
  await rows.getByRole("button").click();
  await expect(page.getByRole("dialog")).toContainText("Bash(rm:*)");
  await page.getByRole("dialog").getByRole("link").click();
  await expect(page.getByRole("main").locator("[aria-current=step]")).toContainText("rm -r out");
});

test("a long trail comes in pages, with no line lost or doubled", async ({
  page,
  admin,
  visit,
}) => {
  const patterns = Array.from({ length: 60 }, (_, at) => `*.${at}`);
  await admin.play("Search", [
    { calls: patterns.map((pattern) => ({ tool: "Glob", input: { pattern } })) },
  ]);
  const all = await admin.list<{ input: { pattern: string } }>("audit?tool=Glob");
  expect(all).toHaveLength(120);
  await visit(admin, "/audit?tool=Glob");
  const subjects = page.getByRole("table").locator("code");
  await expect(subjects).toHaveCount(100);
  await page.getByRole("button", { name: "Show more" }).click();
  await expect(subjects).toHaveText(all.map((line) => line.input.pattern).reverse());
});

test("usage is charted and tabled by person and day", async ({ page, admin, visit }) => {
  const [ada, bob] = [await admin.colleague("ada"), await admin.colleague("bob")];
  await bob.play("Think", [{ text: "Hm.", tokens: { input: 90_000, output: 10_000 } }]);
  const long = { ...bash("sleep 0.2"), tokens: { input: 150_000, output: 20_000 } };
  await ada.play("Work", [long, { text: "Done.", tokens: { input: 20_000, output: 10_000 } }]);
  await visit(admin, "/usage");

  // At $3 and $15 a million.
  const people = page.getByRole("table", { name: "Usage by person" }).locator("tbody td");
  await expect(people).toHaveText([
    "ada",
    "200K",
    "$0.96",
    /[1-9].* m?s$/,
    "bob",
    "100K",
    "$0.42",
    "0 s",
  ]);
  const chart = page.getByRole("img", { name: /by day/ });
  const height = (series: number): Promise<number> =>
    chart
      .locator(`[data-series="${series}"]`)
      .evaluateAll((bars) => bars.reduce((sum, it) => sum + it.getBoundingClientRect().height, 0));
  expect((await height(0)) / (await height(1))).toBeCloseTo(2, 1);
  await page.getByRole("button", { name: "Cost $1.38" }).click();
  await expect(chart).toHaveAccessibleName(/^Cost by day/);
  expect((await height(0)) / (await height(1))).toBeCloseTo(0.96 / 0.42, 1);

  await page.getByRole("button", { name: "7 days" }).click();
  await expect(chart.locator("[data-day]")).toHaveCount(7);
  await page.getByRole("button", { name: "bob" }).click();
  await page.getByText("Table by day", { exact: true }).click();
  const days = page.getByRole("table", { name: "Usage by day" }).locator("tbody td");
  await expect(days).toHaveText([/^\d+ \w+$/, "bob", "100K", "$0.42", "0 s"]);
});
