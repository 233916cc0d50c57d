// Pages whose subject changes under them: by a busy agent, a rewind or another tab.

import { bash, call, expect, gate, test } from "./harness";
import { filePage, read, write } from "./harness/memory";
import { pageOf, step } from "./timeline";

for (const [name, rest, route] of [
  ["the patch", "/changes", "patch"],
  ["the list of changed files", "", "changes"],
  ["a directory", "/files", "files"],
] as const) {
  test(`${name} loads though the session moves on meanwhile`, async ({ page, admin, visit }) => {
    const session = await admin.play("Begin", [bash("echo > early.txt")]);
    const [first, later, asked] = [gate(), gate(), gate()];
    const isWanted = (url: URL): boolean => url.pathname.endsWith(`${session}/${route}`);
    let requests = 0;
    await page.route(isWanted, async (it) => {
      const turn = requests++ === 0 ? first : later;
      const response = await it.fetch();
      asked.open();
      await turn.opened;
      await it.fulfill({ response });
    });
    await visit(admin, pageOf(session, rest));
    await asked.opened;
    await admin.say(session, "Go on", [bash("echo > late.txt")]);
    await admin.settled(session);
    await expect(page.locator(".session-head")).toContainText("2 steps");

    const shown = rest ? page.getByRole("main") : page.getByRole("list", { name: "Changed files" });
    first.open();
    await expect(shown).toContainText("early.txt");
    later.open();
    await expect(shown).toContainText("late.txt");
    await page.unrouteAll({ behavior: "ignoreErrors" });
  });
}

test("blame does not lead to the step that has the number since a rewind", async ({
  page,
  admin,
  visit,
}) => {
  const session = await admin.play("Note it", [
    call("Write", { file_path: "/mnt/memory/team/a.md", content: "learnt\n" }),
  ]);
  await admin.post(`sessions/${session}/rewind`, { step: 0 });
  await admin.say(session, "Do something else", [bash("echo unrelated")]);
  await admin.settled(session);
  await visit(admin, filePage("a.md", "blame"));
  await page.locator(".memory-line").getByRole("link", { name: "#1" }).click();
  await expect(page.getByText("A rewind has left that step behind")).toBeVisible();
  await expect(step(page, 1)).toContainText("unrelated");
  await expect(page.getByRole("main").locator("[aria-current=step]")).toHaveCount(0);
});

test("two tabs share a draft, and the version that it began with", async ({
  page,
  context,
  admin,
  visit,
}) => {
  await write(admin, "a.md", "one\ntwo\nthree\n");
  await visit(admin, filePage("a.md", "edit"));
  const other = await context.newPage();
  const here = page.getByRole("textbox", { name: "Text" });
  const there = other.getByRole("textbox", { name: "Text" });
  await expect(here).toHaveValue("one\ntwo\nthree\n");
  await write(admin, "a.md", "one\ntwo\nthree\nfour\n");
  await other.goto(page.url());
  await expect(there).toHaveValue(/four/);

  await here.fill("ONE\ntwo\nthree\n");
  await expect(there).toHaveValue("ONE\ntwo\nthree\n");
  await expect(other.getByRole("button", { name: "Cancel" })).toHaveCount(0);
  await other.getByRole("button", { name: "Save", exact: true }).click();
  await expect.poll(() => read(admin, "a.md")).toBe("ONE\ntwo\nthree\nfour\n");
});
