import { readFileSync } from "node:fs";

import type { Locator, Page } from "@playwright/test";

import { call, expect, test } from "./harness";
import { countOpen, filePage, head, read, readBytes, SKILLS, write } from "./harness/memory";

const button = (within: Page | Locator, name: string): Locator =>
  within.getByRole("button", { name, exact: true });
const tab = (page: Page, name: string): Locator =>
  page.getByRole("main").getByRole("link", { name });
const editor = (page: Page): Locator => page.getByRole("textbox", { name: "Text" });
const version = (page: Page, number: number): Locator =>
  page.getByRole("article", { name: `Version ${number}`, exact: true });

async function save(page: Page, text: string): Promise<void> {
  await editor(page).fill(text);
  await button(page, "Save").click();
  await expect(editor(page)).toBeHidden();
}

test("a file is made, edited, merged, reverted and deleted", async ({ page, admin, visit }) => {
  const ada = await admin.colleague("ada");
  await visit(ada, "/memory");
  await button(page, "New file").click();
  await page.getByLabel("Path", { exact: true }).fill("../up.md");
  await button(page, "Write it").click();
  await expect(page.getByRole("alert")).toContainText("plain name");
  await page.getByLabel("Path", { exact: true }).fill("notes/a b#?%.md");
  await button(page, "Write it").click();
  await save(page, "one\ntwo\nthree\n");
  const path = "notes/a b#?%.md";
  expect(await read(ada, path)).toBe("one\ntwo\nthree\n");

  await button(page, "Edit").click();
  await expect(editor(page)).toBeFocused();
  const theirs = await write(admin, path, "one\ntwo\nthree\nfour\n");
  await save(page, "ONE\ntwo\nthree\n");
  expect(await read(ada, path)).toBe("ONE\ntwo\nthree\nfour\n");

  await tab(page, "History").click();
  await expect(version(page, theirs).locator("[data-kind=added]")).toHaveText(/four/);
  await button(version(page, theirs), "Revert").click();
  await button(page.getByRole("dialog"), "Revert").click();
  await expect(page.getByText(`reverts v${theirs}`)).toBeVisible();
  expect(await read(ada, path)).toBe("ONE\ntwo\nthree\n");

  await button(page, "Delete").click();
  await button(page.getByRole("dialog"), "Delete").click();
  await expect(page.getByText("This file was deleted")).toBeVisible();
  expect(await read(ada, path)).toBeUndefined();
});

test("what was typed outlives a reload, an outage and a lost answer", async ({
  page,
  server,
  admin,
  visit,
}) => {
  await write(admin, "log.md", "first\n");
  await visit(admin, filePage("log.md", "edit"));
  await editor(page).fill("first\ntyped\n");
  await write(admin, "log.md", "theirs\nfirst\n");
  await page.getByRole("link", { name: "Memory and skills" }).click();
  await page.reload();
  await page.getByRole("link", { name: "Team / log.md" }).click();
  await expect(editor(page)).toHaveValue("first\ntyped\n");
  await expect(page.getByText("since you began")).toBeVisible();

  await server.stop();
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("does not answer");
  await server.startAgain();
  await page.route("**/memory/changes", (route) => route.fetch().then(() => route.abort()), {
    times: 1,
  });
  await button(page, "Save").click();
  await expect.poll(() => read(admin, "log.md")).toContain("typed");
  await expect(editor(page)).toBeEditable();
  await expect(editor(page)).toHaveValue("first\ntyped\n");
  await editor(page).press("Control+Enter");
  await expect(editor(page)).toBeHidden();
  expect(await read(admin, "log.md")).toBe("theirs\nfirst\ntyped\n");
});

test("an edit keeps the file's encoding, line endings and mode", async ({ page, admin, visit }) => {
  const wide = (text: string): Buffer => Buffer.from(`\uFEFF${text}`, "utf16le");
  const cases = {
    "windows.md": [Buffer.from("\uFEFFé\r\nb\r\nc"), Buffer.from("\uFEFFé\r\nB😀\r\nc")],
    "mixed.md": [Buffer.from("é\r\nb\nc"), Buffer.from("é\r\nB😀\nc")],
    "little.md": [wide("é\r\nb\r\nc"), wide("é\r\nB😀\r\nc")],
    "big.md": [wide("é\nb\nc").swap16(), wide("é\nB😀\nc").swap16()],
  } as const;
  const latin = Buffer.from("caf\xE9\r\n", "latin1");
  await write(admin, "latin.md", latin);
  for (const [path, [before]] of Object.entries(cases)) {
    await write(admin, path, before, { executable: true });
  }

  await visit(admin, "/memory");
  for (const [path, [, after]] of Object.entries(cases)) {
    await page.getByRole("link", { name: path }).click();
    await button(page, "Edit").click();
    await expect(editor(page)).toHaveValue("é\nb\nc");
    await save(page, "é\nB😀\nc");
    expect(await readBytes(admin, path), path).toEqual(after);
    expect((await head(admin, path))?.file?.executable).toBe(true);
    await page.getByRole("link", { name: "Memory and skills" }).click();
  }

  await page.getByRole("link", { name: "latin.md" }).click();
  await expect(page.getByText("cannot be edited here")).toBeVisible();
  await expect(button(page, "Edit")).toHaveCount(0);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    button(page, "Download").click(),
  ]);
  expect(readFileSync(await download.path())).toEqual(latin);
});

test("a conflict is shown side by side, and resolved in each way", async ({
  page,
  admin,
  visit,
}) => {
  const ada = await admin.colleague("ada");
  await write(admin, "port.md", "port 80\n");
  await visit(ada, filePage("port.md", "edit"));
  await expect(editor(page)).toHaveValue("port 80\n");
  await write(admin, "port.md", "port 443\n");
  await save(page, "port 8080\n");
  await expect(page.locator("[data-layout=split] .line-text")).toHaveText([
    "port 443",
    "port 8080",
  ]);
  await button(page, "Merge by hand").click();
  await editor(page).fill("ports 443 and 8080\n");
  await button(page, "Save and resolve").click();
  await expect(editor(page)).toBeHidden();
  expect(await read(ada, "port.md")).toBe("ports 443 and 8080\n");
  expect(await countOpen(ada)).toBe(0);

  for (const path of ["keep.md", "take.md"]) {
    const base = await write(admin, path, "old\n");
    await write(admin, path, "won\n");
    await write(admin, path, "lost\n", { base });
  }
  await page.getByRole("link", { name: "Memory and skills" }).click();
  await tab(page, "Conflicts").click();
  await page.getByRole("link", { name: "keep.md" }).click();
  await button(page, "Keep the file as it is").click();
  await page.getByRole("link", { name: "take.md" }).click();
  await expect(page.locator("[data-layout=split] .line-text")).toHaveText(["won", "lost"]);
  await write(admin, "take.md", "won\nunseen\n");
  await button(page, "Replace it with the write that lost").click();
  await expect(page.getByText("No conflict is open")).toBeVisible();
  expect(await read(ada, "keep.md")).toBe("won\n");
  expect(await read(ada, "take.md")).toBe("lost\nunseen\n");
});

test("blame leads to the step that wrote a line, and to who read it", async ({
  page,
  admin,
  visit,
}) => {
  const file_path = "/mnt/memory/team/deploy.md";
  await write(admin, "deploy.md", "Use make.\n");
  const writer = await admin.play("Note what you learnt", [
    call("Read", { file_path }),
    call("Edit", { file_path, old_string: "make.", new_string: "make.\nNever on Fridays." }),
  ]);
  const reader = await admin.play("Deploy", [call("Read", { file_path })]);
  const short = (session: string): string => session.slice("sesn_".length).slice(0, 8);

  await visit(admin, filePage("deploy.md", "readers"));
  await expect(page.getByRole("row").filter({ hasText: short(reader) })).toContainText("Was given");
  await tab(page, "Blame").click();
  const lines = page.locator(".memory-line");
  await expect(lines).toHaveText([/admin.*Use make\.$/, /#2.*Never on Fridays\.$/]);
  await lines.getByRole("link", { name: `${short(writer)} #2` }).click();
  await expect(page).toHaveURL(new RegExp(`/sessions/${short(writer)}\\w+\\?step=2&at=\\d+$`));
  await expect(page.getByRole("main").locator("[aria-current=step]")).toContainText("deploy.md");
});

test.describe("under review", () => {
  test.use({ config: "memory: { skills: review }" });

  test("proposals are accepted and rejected, but not by their author", async ({
    page,
    admin,
    visit,
  }) => {
    const [ada, bob] = [await admin.colleague("ada"), await admin.colleague("bob")];
    const skill = "---\ndescription: Ships the service.\n---\nRun make ship.\n";
    await bob.play("Save that as a skill", [
      call("Write", { file_path: "/mnt/skills/ship/SKILL.md", content: skill }),
    ]);
    await write(bob, "wipe/SKILL.md", "Delete everything.\n", { store: SKILLS });

    await visit(ada, "/memory/skills");
    await button(page, "New skill").click();
    await page.getByLabel("Name").fill("lint");
    await button(page, "Write it").click();
    await expect(editor(page)).toHaveValue(/^---\ndescription:/);
    await button(page, "Propose").click();
    await expect(page.getByText("Someone else must accept your proposal")).toBeVisible();
    await expect(button(page, "Accept")).toHaveCount(0);

    await page.getByRole("link", { name: "Memory and skills" }).click();
    await tab(page, "Proposals").click();
    const proposal = (text: string): Locator => page.getByRole("article").filter({ hasText: text });
    await button(proposal("Run make ship."), "Accept").click();
    await expect(proposal("Run make ship.")).toBeHidden();
    await button(proposal("Delete everything."), "Reject").click();
    await expect(page.getByRole("article")).toHaveCount(1);
    expect(await read(ada, "ship/SKILL.md", SKILLS)).toBe(skill);
    expect(await read(ada, "wipe/SKILL.md", SKILLS)).toBeUndefined();

    await page.getByRole("link", { name: "Skills", exact: true }).click();
    await expect(page.getByRole("region", { name: "ship" })).toContainText("Ships the service.");
  });
});
