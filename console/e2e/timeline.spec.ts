import { bash, call, expect, expectAccessible, gate, LAST_WORDS, test, type Turn } from "./harness";
import { appending, numbers, pageOf, range, status, step, timeline } from "./timeline";

const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

test.use({ flags: ["--drain", "1s"] });

test.describe("with rules and code mode", () => {
  test.use({
    config: `code_mode: true\npermissions: { deny: ["Bash(rm:*)"], ask: ["Bash(touch:*)"] }`,
  });

  test("each kind of step is drawn", async ({ page, admin, model, visit }) => {
    model.on("Count the words", [bash("wc -w < a.txt"), { text: "There is one word." }]);
    const session = await admin.play("Do a bit of everything", [
      call("Write", { file_path: "/workspace/a.txt", content: "one\n" }, "| a |\n|---|\n| b |"),
      call("Edit", { file_path: "/workspace/a.txt", old_string: "one", new_string: "two" }),
      bash(
        String.raw`printf '\033[01;31m\033[Kred\033[m\033[K \033[38;5;46mgreen\033[0m\n'; seq 100; exit 3`,
      ),
      bash("rm a.txt"),
      bash(`echo ${PIXEL} | base64 -d > dot.png`),
      call("Read", { file_path: "/workspace/dot.png" }),
      call("code_execution", {
        code: `await Bash(command="echo inner > b.txt")\nprint("script ran")`,
      }),
      call("Agent", { description: "Count", prompt: "Count the words" }),
    ]);
    await visit(admin, pageOf(session, "?step=1"));
    await expect(timeline(page).getByRole("cell")).toHaveText("b");
    await expect(timeline(page).getByText("Sandbox started (native)")).toBeVisible();
    await expect(step(page, 2).locator(".diff-line")).toHaveText([/−one/, /\+two/]);
    await expect(step(page, 3).locator(".ansi-red")).toHaveText("red");
    await expect(step(page, 3).locator(".ansi-green")).toHaveText("green");
    await expect(step(page, 3).getByText("exit 3", { exact: true })).toBeVisible();
    await expect(step(page, 3)).not.toContainText("\n50\n");
    await step(page, 3)
      .getByRole("button", { name: /more lines/ })
      .click();
    await expect(step(page, 3)).toContainText("49 50 51");
    await expect(step(page, 4)).toContainText(/denied by rule.*rule Bash\(rm:\*\)/);
    await step(page, 5).scrollIntoViewIfNeeded();
    await expect(step(page, 5).getByText("binary")).toBeVisible();
    await expect(step(page, 6).getByRole("img")).toHaveJSProperty("naturalWidth", 1);
    await step(page, 7).scrollIntoViewIfNeeded();
    await expect(step(page, 7).getByRole("group", { name: "Bash" })).toContainText("echo inner");
    await expect(step(page, 7).locator(".diff")).toContainText("inner");
    await step(page, 8).getByRole("button", { name: "Agent" }).click();
    await expect(step(page, 8).getByRole("list", { name: "Sub-agent" })).toContainText(
      /wc -w.*There is one word/s,
    );
    await expectAccessible(page);

    await page.getByRole("link", { name: "Open the sub-agent" }).click();
    await expect(page.getByText("sub-agent of")).toBeVisible();
    await expect(numbers(page)).toHaveText(["1"]);
  });

  test("a call is approved where it waits", async ({ page, admin, visit }) => {
    await visit(admin, pageOf(await admin.play("Ask", [bash("touch approved.txt")])));
    await expect(status(page)).toHaveText("Needs approval");
    await expectAccessible(page);
    await page.getByRole("button", { name: "Approve", exact: true }).click();
    await expect(step(page, 1)).toContainText(/approved\.txt.*new.*Approved by admin/s);
    await expect(status(page)).toHaveText("Done");
    await expect(page.getByRole("button", { name: "Approve", exact: true })).toHaveCount(0);
  });
});

for (const signal of ["SIGKILL", "SIGTERM"] as const) {
  test(`after ${signal} and a restart, the timeline has no gap and no duplicate`, async ({
    page,
    admin,
    server,
    visit,
    context,
  }) => {
    const [watching, away] = [gate(), gate()];
    const turns = appending(1, 12).map((turn, at): Turn => ({
      ...turn,
      text: `Turn ${at + 1}.`,
      until: { 2: watching.opened, 5: away.opened }[at],
    }));
    const session = await admin.begin("Count", turns);
    await visit(admin, pageOf(session));
    await expect(numbers(page)).toHaveText(range(1, 2));
    watching.open();
    await expect(numbers(page)).toHaveText(range(1, 5));
    await expect(page.getByText("Turn 6.")).toBeVisible();

    await server.stop(signal);
    await expect(page.getByText("Reconnecting")).toBeVisible();
    // The rest happens while the page cannot hear of it.
    await context.setOffline(true);
    away.open();
    await server.startAgain();
    await admin.settled(session);
    await context.setOffline(false);

    await expect(numbers(page)).toHaveText(range(1, 12));
    await expect(page.locator(".markdown")).toHaveText([
      ...range(1, 12).map((it) => `Turn ${it}.`),
      LAST_WORDS,
    ]);
    await expect(timeline(page).getByText("Sandbox replaced")).toBeVisible();
    await expect(page.getByText("Reconnecting")).toBeHidden();
    const rows = () =>
      timeline(page)
        .locator(":scope > li")
        .evaluateAll((all) => all.map((it) => (it.querySelector(".step-head") ?? it).textContent));
    const followed = await rows();
    await page.reload();
    await expect.poll(rows).toEqual(followed);
  });
}

test("a long session opens at its end, and pages both ways", async ({ page, admin, visit }) => {
  const listing = range(1, 130).map((it) =>
    call("TodoWrite", { todos: [{ content: `Job ${it}`, status: "pending", activeForm: "…" }] }),
  );
  const session = await admin.play("Go on", listing);
  await visit(admin, pageOf(session));
  await expect(step(page, 130)).toBeInViewport();
  await expect(step(page, 60)).toHaveCount(0);

  const exhaust = async (name: string) => {
    const button = page.getByRole("button", { name });
    while (await button.isVisible()) {
      const before = await numbers(page).count();
      await button.click();
      await expect
        .poll(async () => (await numbers(page).count()) > before || (await button.isHidden()))
        .toBe(true);
    }
  };
  const oldest = Number(await numbers(page).first().textContent());
  await page.getByRole("button", { name: "Show earlier steps" }).click();
  await expect(step(page, oldest - 20)).toBeAttached();
  await expect(step(page, oldest)).toBeInViewport();
  await exhaust("Show earlier steps");
  await expect(numbers(page)).toHaveText(range(1, 130));

  await page.goto(`${admin.url}/console${pageOf(session, "?step=40")}`);
  await expect(page.locator("li[aria-current]")).toContainText("Job 40");
  await expect(step(page, 40)).toBeInViewport();
  await expect(step(page, 130)).toHaveCount(0);
  await exhaust("Show later steps");
  await exhaust("Show earlier steps");
  await expect(numbers(page)).toHaveText(range(1, 130));
  await admin.say(session, "One more", appending(131, 131));
  await expect(numbers(page)).toHaveText(range(1, 131));

  await page.goto(`${admin.url}/console${pageOf(session, "?step=999")}`);
  await expect(page.getByRole("alert")).toContainText("no step 999");
  await page.getByRole("button", { name: "Show the latest steps" }).click();
  await expect(step(page, 131)).toBeInViewport();
});

test("a link keeps its step in view while the diffs around it come in", async ({
  page,
  admin,
  visit,
}) => {
  const session = await admin.play(
    "Count",
    range(1, 6).map((it) => bash(`seq 25 > ${it}.txt`)),
  );
  await visit(admin, pageOf(session));
  await expect(timeline(page).getByText(LAST_WORDS)).toBeInViewport();
  for (const number of [1, 4]) {
    await page.goto(`${admin.url}/console${pageOf(session, `?step=${number}`)}`);
    await expect(step(page, number).locator(".diff")).toBeVisible();
    await expect(page.locator(".diff-to-come[aria-busy=true]")).toHaveCount(0);
    await expect(step(page, number)).toBeInViewport({ ratio: 0.9 });
  }
  await page.getByRole("button", { name: "Latest" }).click();
  await expect(timeline(page).getByText(LAST_WORDS)).toBeInViewport();
});

test("the keyboard moves through steps, and acts on one", async ({ page, admin, visit }) => {
  await visit(admin, pageOf(await admin.play("Count", appending(1, 3))));
  await expect(step(page, 3)).toBeVisible();
  for (const [key, chosen] of [
    ["k", 3],
    ["k", 2],
    ["k", 1],
    ["j", 2],
  ] as const) {
    await page.keyboard.press(key);
    await expect(page.locator("li[aria-current] > .step")).toHaveAccessibleName(`Step ${chosen}`);
  }
  await expect(page).toHaveURL(/\?step=2$/);
  await expect(step(page, 2).locator(".diff")).toBeVisible();
  await page.keyboard.press("o");
  await expect(step(page, 2).locator(".diff")).toBeHidden();
  await page.keyboard.press("f");
  await expect(page.getByRole("dialog").getByLabel("Step")).toHaveValue("2");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toBeHidden();
  await page.keyboard.press("m");
  await page.keyboard.type("jk fork");
  await expect(page.getByRole("textbox", { name: "Message" })).toHaveValue("jk fork");
  await page.keyboard.press("Escape");
  await page.keyboard.press("b");
  await expect(page.getByLabel("After step")).toHaveValue("2");
  await page.keyboard.type("gs");
  await expect(page.getByRole("heading", { name: "Sessions" })).toBeVisible();
});
