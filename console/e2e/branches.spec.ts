import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { bash, expect, expectAccessible, LAST_WORDS, test } from "./harness";
import {
  appending,
  downloaded,
  numbers,
  pageOf,
  range,
  say,
  status,
  step,
  tab,
  timeline,
} from "./timeline";

test("a fork from a step goes its own way, and is compared", async ({
  page,
  admin,
  model,
  visit,
}) => {
  const session = await admin.play("Count", appending(1, 3));
  await visit(admin, pageOf(session));
  model.on("Try letters", [bash("echo line c >> lines.txt"), { text: "Letters it is." }]);
  await page.getByRole("button", { name: "Fork from step 2" }).click();
  await page.getByRole("dialog").getByLabel("Message").fill("Try letters");
  await page.getByRole("dialog").getByRole("button", { name: "Fork" }).click();
  await expect(timeline(page).getByText("Letters it is.")).toBeVisible();
  expect(page.url()).not.toContain(pageOf(session));
  await expect(numbers(page)).toHaveText(range(1, 3));
  await expect(step(page, 3).locator(".line-text")).toHaveText(["line 1", "line 2", "line c"]);
  await expect(timeline(page).getByText("Forked from").getByRole("link")).toHaveAttribute(
    "href",
    new RegExp(`^/console${pageOf(session)}\\?step=2&at=\\d+$`),
  );

  await tab(page, "Forks").click();
  await page.getByRole("link", { name: "Compare with" }).click();
  await expect(page.locator(".diff-pair").last().locator(".line-text")).toHaveText([
    "line 3",
    "line c",
  ]);
  await expect(page.locator(".fork-pair .markdown")).toHaveText([LAST_WORDS, "Letters it is."]);
  await expectAccessible(page);
});

test("a rewind takes back steps and files, in every tab that watches", async ({
  page,
  context,
  admin,
  model,
  visit,
}) => {
  const remember = bash("echo a fact > /mnt/memory/team/fact.md");
  await visit(admin, pageOf(await admin.play("Count", [...appending(1, 2), remember])));
  await expect(step(page, 2).locator(".diff")).toContainText("line 2");
  await expect(step(page, 3)).toContainText("Wrote to memory: fact.md");
  const other = await context.newPage();
  await other.goto(page.url());
  await expect(numbers(other)).toHaveText(range(1, 3));

  await page.getByRole("button", { name: "Rewind to step 1" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Also revert").check();
  await dialog.getByRole("button", { name: "Rewind" }).click();
  await expect(dialog).toContainText(/fact\.md\s*reverted/);
  await dialog.getByRole("button", { name: "Close" }).click();
  for (const each of [page, other]) await expect(numbers(each)).toHaveText(["1"]);

  model.on("Again", [bash("echo line b >> lines.txt")]);
  await say(page, "Again");
  for (const each of [page, other])
    await expect(step(each, 2).locator(".line-text")).toHaveText(["line 1", "line b"]);
  await expect(status(page)).toHaveText("Done");
});

test("files are shown as they were at a step", async ({ page, admin, visit }) => {
  const session = await admin.play("Make files", [
    bash("mkdir -p 'a dir #1'; echo first > 'a dir #1/50% & more?.txt'"),
    bash(
      "echo second > 'a dir #1/50% & more?.txt'; head -c 3000000 /dev/zero > large; head -c 9 /dev/zero > nul; ln -s nul link",
    ),
  ]);
  await visit(admin, pageOf(session));
  await page.getByRole("button", { name: "Files after step 1" }).click();
  const [files, file] = [
    page.getByRole("list", { name: "Files" }),
    page.getByRole("region", { name: "File" }),
  ];
  await expect(files.getByRole("listitem")).toHaveText(["a dir #1"]);
  await files.getByRole("link").click();
  await files.getByRole("link", { name: "50% & more?.txt" }).click();
  await expect(file.locator(".line-text")).toHaveText("first");
  await expectAccessible(page);
  await page.getByLabel("After step").fill("2");
  await expect(file.locator(".line-text")).toHaveText("second");

  await page.getByRole("link", { name: "/workspace" }).click();
  await expect(files).toContainText("link → nul");
  for (const [name, words] of [
    ["nul", "binary file"],
    ["large", "too large"],
  ] as const) {
    await files.getByRole("link", { name }).click();
    await expect(file).toContainText(words);
  }
  expect(readFileSync((await downloaded(page, "Download")).file)).toHaveLength(3_000_000);
  await page.getByLabel("After step").fill("1");
  await expect(file).toContainText("no such file");
  await page.getByRole("button", { name: "Notes and outputs" }).click();
  await expect(page.getByRole("link", { name: "/mnt/session" })).toBeVisible();
  await expect(files).toBeVisible();
});

test("the patch that is downloaded applies", async ({ page, admin, machine, visit }) => {
  const session = await admin.play("Count", [
    ...appending(1, 2),
    bash(String.raw`printf '\0\377' > raw`),
  ]);
  await visit(admin, pageOf(session, "/changes"));
  await expect(page.locator(".panel-head")).toHaveText([/lines.txtnew\+2/, /rawbinarynew/]);
  await expectAccessible(page);
  const { name, file } = await downloaded(page, "Download patch");
  expect(name).toMatch(/^[0-9a-f]{8}\.patch$/);
  execFileSync("git", ["apply", file], { cwd: machine.project });
  expect(readFileSync(`${machine.project}/lines.txt`, "utf8")).toBe("line 1\nline 2\n");
  expect([...readFileSync(`${machine.project}/raw`)]).toEqual([0, 255]);

  await page.getByLabel("From step").fill("1");
  await page.getByLabel("to step").fill("2");
  await expect(page.locator(".diff-line")).toHaveText([/1line 1$/, /\+line 2$/]);
});
