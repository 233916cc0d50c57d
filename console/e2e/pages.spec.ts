// What holds on every page. The terminal, the desktop and sign-in are checked in their own files.

import type { Page } from "@playwright/test";

import {
  bash,
  call,
  expect,
  expectAccessible,
  expectNoInjection,
  expectToFitTheScreen,
  goTo,
  MARKUP,
  PHONE,
  test,
} from "./harness";
import { filePage, SKILLS, write } from "./harness/memory";
import { setScene } from "./harness/scene";

const button = (page: Page, name: string) =>
  page.getByRole("button", { name, exact: true }).first();

test("every page is accessible in both themes, and fits a phone", async ({
  page,
  admin,
  visit,
}) => {
  test.slow();
  const pages = Object.values(await setScene(admin));
  await visit(admin, "/sessions");
  for (const address of pages) {
    await goTo(page, address);
    await expect(page.getByText("could not be loaded")).toHaveCount(0);
    await expectAccessible(page);
  }
  for (const [address, name] of Object.entries({
    "/audit": "Verify the log",
    "/members": "Add a member",
    "/keys": "New key",
    "/policy": "Dry run",
  })) {
    await goTo(page, address);
    await button(page, name).click();
    await expect(page.getByRole("dialog").or(page.getByRole("region", { name }))).toBeVisible();
    await expectAccessible(page);
  }

  await page.setViewportSize(PHONE);
  for (const address of pages) {
    await goTo(page, address);
    await expectToFitTheScreen(page);
  }
  await goTo(page, "/approvals");
  await expectAccessible(page);
});

/** A new control fails the test until it is known to only look. A session's are too many to list. */
const LOOKS = /^(Download|Filter|\d+ days|Tokens|Cost|Sandbox time)/;
const CHANGES = /^(New|Approve|Deny|Send|Interrupt|Resume|Fork|Rewind|Share|Delete|Make private)/;

test("a viewer can change nothing", async ({ page, admin, visit }) => {
  const pages = await setScene(admin);
  const viewer = await admin.colleague("guest", "viewer");
  await visit(viewer, "/sessions");
  const methods = new Set<string>();
  page.on("request", (request) => methods.add(request.method()));
  for (const address of Object.values(pages)) {
    await goTo(page, address);
    const main = page.getByRole("main");
    const offered = await main
      .locator("button:not(.usage-person, .audit-open)")
      .evaluateAll((all) => all.map((it) => it.ariaLabel ?? it.textContent));
    const isChange = (name: string): boolean =>
      address.startsWith("/sessions") ? CHANGES.test(name) : !LOOKS.test(name);
    expect.soft(offered.filter(isChange), address).toEqual([]);
    await expect(main.locator("textarea")).toHaveCount(0);
  }
  await goTo(page, "/approvals");
  await expect(page.getByText("This waits for a member")).toHaveCount(2);
  expect([...methods]).toEqual(["GET"]);

  // Nor does the server take what those controls would have sent.
  const [waiting] = await viewer.list<{ session_id: string; approval: { id: object } }>(
    "approvals",
  );
  const session = `sessions/${waiting?.session_id}`;
  const requests: [string, string, object?][] = [
    ["POST", "tasks", { text: "Go" }],
    [
      "POST",
      `${session}/input`,
      { type: "answer", approval: waiting?.approval.id, approved: true },
    ],
    ["POST", `${session}/fork`, {}],
    ["POST", `${session}/rewind`, { step: 1 }],
    ["POST", `${session}/sharing`, { shared: false }],
    ["DELETE", `/v1/${session}`],
    ["GET", `${session}/terminal`],
    ["GET", `${session}/desktop?control=true`],
    ["POST", "memory/changes", { changes: [{ type: "revert", version: 1 }] }],
    ["POST", "users/guest", { role: "admin" }],
    ["POST", "users/dev/offboard", {}],
    ["POST", "keys", { user: "admin" }],
    ["DELETE", "secrets/DEPLOY_TOKEN"],
    ["POST", "policy", { yaml: "{}" }],
  ];
  for (const [method, path, body] of requests) {
    expect.soft((await viewer.fetch(method, path, body)).status, `${method} ${path}`).toBe(403);
  }
});

test("markup in calls, memory, names and the trail stays text", async ({ page, admin, visit }) => {
  const name = "<img src=x onerror=alert(3) data-injected>\u202E.md";
  const text = `${MARKUP}\n\n[a link](javascript:alert(4)) ![an image](/healthz)\n`;
  await admin.post("policy", { yaml: `permissions: { ask: ["Bash"] } # ${MARKUP}` });
  await admin.post("keys", { name: MARKUP });
  await admin.play(MARKUP, [
    call("Write", { file_path: `/mnt/memory/team/${name}`, content: text }),
    bash(`echo '${MARKUP}\u202E'`),
  ]);
  const base = await write(admin, name, `base\n${text}`);
  await write(admin, name, `won\n${text}`);
  const conflict = await write(admin, name, `lost ${MARKUP}\n${text}`, { base });
  await write(admin, `${name}/SKILL.md`, `---\ndescription: ${MARKUP}\n---\n`, { store: SKILLS });
  await write(admin, "proposed.md", text, { propose: true });

  async function expectOnlyText(): Promise<void> {
    const main = page.getByRole("main");
    await expect(main).toContainText("data-injected>");
    await expectNoInjection(page);
    await expect(main.locator("img")).toHaveCount(0);
    expect((await page.title()) + (await main.textContent()), page.url()).not.toContain("\u202E");
  }
  await visit(admin, "/sessions");
  for (const address of [
    ...["", "/skills", "/proposals", "/conflicts", "/history"].map((tab) => `/memory${tab}`),
    ...[undefined, "preview", "blame", "history"].map((view) => filePage(name, view)),
    `/memory/versions/${conflict}`,
    "/approvals",
    "/keys",
    "/audit",
  ]) {
    await goTo(page, address);
    await expectOnlyText();
  }
  await page.getByRole("button", { name: "Bash echo" }).first().click();
  await expect(page.getByRole("dialog")).toContainText(MARKUP);
  await expectOnlyText();

  await goTo(page, "/policy");
  await page.getByRole("textbox", { name: "Policy" }).fill(`permissions: { deny: [Write] }`);
  await button(page, "Dry run").click();
  await expect(page.getByRole("region", { name: "Dry run" })).toContainText(MARKUP);
  await expectOnlyText();
});

test("a page that cannot load says why, and loads when asked again", async ({
  page,
  server,
  admin,
  visit,
}) => {
  await visit(admin, "/secrets");
  await expect(page.getByText("There are no secrets")).toBeVisible();
  await server.stop();
  await page.getByLabel("Main").getByRole("link", { name: "Keys" }).click();
  await expect(page.getByRole("alert")).toBeVisible();
  await server.startAgain();
  await page.getByRole("alert").getByRole("button").click();
  await expect(page.getByRole("table")).toContainText("first key");
});
