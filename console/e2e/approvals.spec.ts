import type { Locator, Page } from "@playwright/test";

import { bash, expect, expectToFitTheScreen, gate, PHONE, test, type User } from "./harness";

test.use({ config: `permissions: { ask: ["Bash(touch:*)"] }` });

const card = (page: Page, text: string): Locator =>
  page.getByRole("article").filter({ hasText: text });
const button = (within: Locator, name: string): Locator => within.getByRole("button", { name });

async function changedFiles(user: User, session: string): Promise<string[]> {
  await expect.poll(() => user.settled(session)).toBe("done");
  const { files } = await user.get<{ files: { path: string }[] }>(`sessions/${session}/changes`);
  return files.map((file) => file.path.replace(/^.*\//, ""));
}

for (const [size, viewport] of Object.entries({
  desk: { width: 1360, height: 860 },
  phone: PHONE,
})) {
  test(`one call is approved and another denied, at a ${size}`, async ({ page, admin, visit }) => {
    const ada = await admin.colleague("ada");
    const wanted = await ada.play("Mark the release", [bash("touch released")]);
    const unwanted = await ada.play("Mark the rollback", [bash("touch rolled-back")]);
    await page.setViewportSize(viewport);
    await visit(ada, "/approvals");

    const [first, second] = [card(page, "touch released"), card(page, "touch rolled-back")];
    await expect(first).toContainText("Bash(touch:*)");
    await expect(first.getByRole("link", { name: "Mark the release" })).toBeVisible();
    const count = page.getByText(/^\d+ waiting$/).first();
    await expect(count).toHaveText("2 waiting");
    await expectToFitTheScreen(page);
    const place = await second.boundingBox();
    await expect(button(first, "Approve")).toBeEnabled();
    // A double click, faster than the page can be drawn again.
    await button(first, "Approve").evaluate((it: HTMLElement) => [it.click(), it.click()]);
    await expect(first).toContainText("Approved");
    expect(await changedFiles(ada, wanted)).toEqual(["released"]);
    expect(await second.boundingBox()).toEqual(place);
    expect(await ada.settled(unwanted)).toBe("waiting");

    await second.getByLabel("Reason").fill("Not on a Friday");
    await button(second, "Deny").click();
    await expect(second).toContainText("Denied");
    expect(await changedFiles(ada, unwanted)).toEqual([]);
    expect(await ada.list("audit?kind=approval&denied=true")).toMatchObject([
      { who: "ada", detail: "Not on a Friday", input: { command: "touch rolled-back" } },
    ]);

    await expect(count).toHaveCount(0);
    await page.getByRole("button", { name: "Clear answered" }).click();
    await expect(page.getByText("Nothing waits for approval")).toBeVisible();
  });
}

test("a call is shown whole, with what is invisible in it", async ({ page, admin, visit }) => {
  const filler = "# filler\n".repeat(2000);
  const command = `touch a\u202Eb\u200Bc\u00A0d\re\u001B[2K\u{E0041}\n${filler}echo the-tail`;
  const input = { command, timeout: 1234, description: "Only looks around" };
  await admin.play("Tidy up", [{ calls: [{ tool: "Bash", input }] }]);
  await visit(admin, "/approvals");

  const shown = page.getByRole("article").locator("pre");
  await expect(shown).toHaveCount(3);
  expect(await shown.allTextContents()).toEqual([
    `touch aU+202EbU+200BcU+00A0dU+000DeU+001B[2KU+E0041\n${filler}echo the-tail`,
    "1234",
    "Only looks around",
  ]);
  expect(await shown.first().evaluate((it) => it.scrollHeight - it.clientHeight)).toBe(0);
  await expect(page.getByText("This call has invisible characters")).toBeVisible();
  await expect(page.getByText("2,002 lines")).toBeVisible();
});

test("an answer is for the call on the screen, never the next", async ({ page, admin, visit }) => {
  const session = await admin.play("Mark both", [bash("touch first"), bash("touch second")]);
  const [first] = await admin.list<{ approval: { id: object } }>("approvals");
  await visit(admin, "/approvals");
  await expect(card(page, "touch first")).toBeVisible();
  // A slow network keeps the page from hearing that someone else answers meanwhile.
  const [asked, network] = [gate(), gate()];
  await page.route("**/v1/outboard/approvals?*", async (route) => {
    asked.open();
    await network.opened;
    await route.continue().catch(() => undefined);
  });
  await asked.opened;
  const answer = { type: "answer", approval: first?.approval.id, approved: false };
  await admin.post(`sessions/${session}/input`, answer);
  await expect.poll(async () => JSON.stringify(await admin.list("approvals"))).toContain("second");

  await button(card(page, "touch first"), "Approve").click();
  await expect(card(page, "touch first").getByRole("alert")).toBeVisible();
  network.open();
  await expect(card(page, "touch first")).toContainText("No longer waits");
  await expect(button(card(page, "touch second"), "Approve")).toBeEnabled();
  expect(await admin.settled(session)).toBe("waiting");

  await page.keyboard.press("j");
  await expect(card(page, "touch second")).toBeFocused();
  // Past the link, the reason and Deny.
  for (let press = 0; press < 4; press++) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(card(page, "touch second")).toContainText("Approved");
  expect(await changedFiles(admin, session)).toEqual(["second"]);
});

test("`outboard ui` answers what `outboard run` left waiting", async ({
  page,
  machine,
  model,
  ui,
}) => {
  machine.write("project/README.md", "A project.\n");
  model.on("Mark it", [bash("touch marked")]);
  const ran = await machine.run(["run", "Mark it"]);
  expect(ran.stdout + ran.stderr).toContain("outboard approve");

  await page.goto(await ui());
  await page.getByRole("link", { name: /^Approvals/ }).click();
  expect(page.url()).not.toContain("key=");
  await expect(page.getByRole("link", { name: "Members" })).toHaveCount(0);
  await button(card(page, "touch marked"), "Approve").click();
  await expect(card(page, "touch marked")).toContainText("Approved");
  const link = await card(page, "touch marked").getByRole("link").getAttribute("href");
  const [, id = ""] = /sessions\/(\w+)/.exec(link ?? "") ?? [];
  await expect.poll(async () => (await machine.run(["diff", id])).stdout).toContain("marked");

  await page.getByRole("link", { name: "Audit" }).click();
  await expect(page.getByRole("row").filter({ hasText: "approval approved" })).toBeVisible();
  await page.getByRole("link", { name: "Usage" }).click();
  await expect(page.getByRole("table", { name: "Usage by person" })).toBeVisible();
  await page.getByRole("link", { name: "Memory and skills" }).click();
  await expect(page.getByText("This store has no files")).toBeVisible();
});
