import {
  bash,
  expect,
  expectAccessible,
  expectToFitTheScreen,
  gate,
  LAST_WORDS,
  PHONE,
  test,
} from "./harness";
import { appending, pageOf, say, status, step, tab, timeline } from "./timeline";

test("a session is started, talked to and found again", async ({ page, admin, model, visit }) => {
  await visit(admin, "/");
  await expect(page.getByText("No sessions yet")).toBeVisible();
  await expectAccessible(page);

  model.on("Write a greeting", [bash("echo hello > greeting.txt"), { text: "It is **written**." }]);
  await page.getByRole("button", { name: "New session" }).click();
  await page.getByLabel("Task", { exact: true }).fill("Write a greeting");
  await page.getByLabel("Check").fill("test -s greeting.txt");
  await expectAccessible(page);
  await page.getByRole("button", { name: "Start" }).click();
  await expect(step(page, 1).locator("[data-kind=added]")).toContainText("hello");
  await expect(timeline(page).locator(".markdown strong")).toHaveText("written");
  await expect(
    timeline(page).getByRole("button", { name: "Check test -s greeting.txt" }),
  ).toBeVisible();
  await expect(status(page)).toHaveText("Done");

  model.on("Now shout it", [bash("tr a-z A-Z < greeting.txt")]);
  await say(page, "Now shout it");
  await expect(step(page, 2)).toContainText("HELLO");
  await expect(page.getByText("Now shout it")).toHaveCount(1);

  await admin.play("Something else");
  await page.getByRole("link", { name: "Sessions" }).click();
  const rows = page.getByRole("table").locator("tbody tr");
  await expect(rows).toHaveText([/Something else/, /Write a greeting/]);
  await expectAccessible(page);
  await page.getByRole("searchbox").pressSequentially("GREETING write");
  await expect(rows).toHaveText([/Write a greeting/]);
  await page.getByRole("button", { name: "Failed" }).click();
  await expect(page.getByText("No session matches")).toBeVisible();
  await page.getByRole("button", { name: "Clear filters" }).click();
  await expect(rows).toHaveCount(2);
});

test("a command is interrupted, and the session resumed", async ({ page, admin, visit }) => {
  await visit(admin, pageOf(await admin.begin("Wait", [bash("sleep 600")])));
  await expect(step(page, 1).getByLabel("Running")).toBeVisible();
  await page.getByRole("button", { name: "Interrupt" }).click();
  await expect(status(page)).toHaveText("Interrupted");
  await expect(step(page, 1).locator(".badge")).toHaveText("interrupted");
  await page.getByRole("button", { name: "Resume" }).click();
  await expect(timeline(page).getByText(LAST_WORDS)).toBeVisible();
});

test("an answer streams over a frozen sandbox, and a message waits for its end", async ({
  page,
  admin,
  model,
  visit,
}) => {
  await visit(admin, pageOf(await admin.play("Hello")));
  await expect(timeline(page).getByText(LAST_WORDS)).toBeVisible();
  const { opened, open } = gate();
  model.on("Think", [bash("true"), { text: "Half a thought", until: opened }]);
  await say(page, "Think");
  await expect(page.locator(".present")).toContainText("Half a thought");
  await expect(page.locator(".present")).toContainText("Sandbox frozen");
  await say(page, "And then this");
  await expect(page.locator(".present .message")).toHaveText(/queued.*And then this/);
  open();
  await expect(timeline(page).getByText("And then this")).toBeVisible();
  for (const text of ["Half a thought", "And then this"])
    await expect(page.getByText(text)).toHaveCount(1);
});

test("a message that could not be sent is kept", async ({ page, admin, server, visit }) => {
  await visit(admin, pageOf(await admin.play("Hello")));
  await expect(timeline(page).getByText(LAST_WORDS)).toBeVisible();
  await server.stop();
  await say(page, "Do not lose me");
  await expect(page.getByRole("alert")).toContainText("The server does not answer");
  await server.startAgain();
  await page.reload();
  await page.getByRole("button", { name: "Send" }).click();
  await expect(timeline(page).getByText("Do not lose me")).toBeVisible();
});

test("a viewer sees a shared session, and no control that changes it", async ({
  page,
  admin,
  visit,
}) => {
  const [shared, kept] = [await admin.play("Shared", appending(1, 1)), await admin.play("Kept")];
  await admin.share(shared);
  await visit(await admin.colleague("vera", "viewer"), "/sessions");
  await expect(page.getByRole("table").locator("tbody tr")).toHaveText([/Shared/]);
  await expect(page.getByRole("main").getByRole("button", { name: "New session" })).toHaveCount(0);
  await page.getByRole("link", { name: "Shared" }).click();
  await step(page, 1).getByRole("link").click();
  for (const key of "frm") await page.keyboard.press(key);
  await expect(page.getByRole("main").getByRole("button")).toHaveText([/^Bash/, "", /lines.txt/]);
  await expect(step(page, 1).getByRole("button", { name: "Files after step 1" })).toBeVisible();
  await expect(page.locator("dialog, textarea").or(tab(page, "Terminal"))).toHaveCount(0);

  await page.goto(`${admin.url}/console${pageOf(kept)}`);
  await expect(page.getByText("There is no such session")).toBeVisible();
});

test("a session is shared, and deleted", async ({ page, admin, visit }) => {
  const [session, ada] = [await admin.play("Mine"), await admin.colleague("ada")];
  const confirm = (name: string) => page.getByRole("dialog").getByRole("button", { name }).click();
  await visit(admin, pageOf(session));
  await page.getByRole("button", { name: "Share" }).click();
  await confirm("Share");
  await expect(page.getByRole("button", { name: "Shared" })).toBeVisible();
  expect(await ada.list("sessions")).toHaveLength(1);
  await page.getByRole("button", { name: "Delete session" }).click();
  await confirm("Delete");
  await expect(page.getByText("No sessions yet")).toBeVisible();
});

test("every tab fits a phone, and is accessible", async ({ page, admin, visit }) => {
  const long = "a-very-long-name-".repeat(12);
  const session = await admin.play(`Mend ${long}`, [
    bash(`echo ${long} | tee ${long}`, `See \`${long}\`.`),
  ]);
  const fork = await admin.post<{ log_id: string }>(`sessions/${session}/fork`, { step: 0 });
  await page.setViewportSize(PHONE);
  await visit(admin, "/sessions");
  for (const [path, ready] of [
    ["/sessions", "tbody"],
    [pageOf(session, "?step=1"), ".diff"],
    [pageOf(session, "/changes"), ".diff"],
    [pageOf(session, `/files?file=${long}`), ".source"],
    [pageOf(session, `/forks?against=${fork.log_id}`), ".diff"],
  ] as const) {
    await page.goto(`${admin.url}/console${path}`);
    await expect(page.locator(ready)).toBeVisible();
    await expectToFitTheScreen(page);
    const inner = page.locator(".session-body, .timeline-scroll");
    expect(
      await inner.evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).length),
      path,
    ).toBe(0);
    await expectAccessible(page);
  }
});

test("`outboard ui` shows the machine's own sessions, and starts one", async ({
  page,
  machine,
  model,
  ui,
}) => {
  machine.write("project/note.txt", "from the project\n");
  model.on("From the terminal", appending(1, 1));
  expect((await machine.run(["run", "From the terminal"])).status).toBe(0);
  await page.goto(await ui());
  await page.getByRole("link", { name: "From the terminal" }).click();
  await expect(step(page, 1).locator(".diff")).toContainText("line 1");
  expect(page.url()).not.toContain("key=");
  await expect(page.getByRole("button", { name: /Sign out|Share/ })).toHaveCount(0);

  model.on("From the browser", [bash("cat note.txt")]);
  await page.getByRole("link", { name: "Sessions" }).click();
  await page.getByRole("button", { name: "New session" }).click();
  await page.getByLabel("Task", { exact: true }).fill("From the browser");
  await page.getByRole("button", { name: "Start" }).click();
  await expect(step(page, 1)).toContainText("from the project");
});
