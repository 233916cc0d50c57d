import type { Locator, Page } from "@playwright/test";

import { bash, expect, test, type User } from "./harness";

const button = (within: Page | Locator, name: string): Locator =>
  within.getByRole("button", { name, exact: true });
const row = (page: Page, text: string): Locator => page.getByRole("row").filter({ hasText: text });

async function submit(page: Page, action: string): Promise<void> {
  await button(page.getByRole("dialog"), action).click();
  await expect(page.getByRole("dialog")).toBeHidden();
}

async function statusWith(key: string, { url }: User): Promise<number> {
  return (await fetch(`${url}/v1/outboard/me`, { headers: { "x-api-key": key } })).status;
}

test("a key is made, shown once and revoked", async ({ page, admin, visit }) => {
  const ada = await admin.colleague("ada");
  await visit(ada, "/keys");
  await button(page, "New key").click();
  await page.getByLabel("Name").fill("nightly build");
  await page.getByLabel("Access").selectOption("Only some scopes");
  await page.getByLabel("Scopes", { exact: true }).fill("session:write");
  await button(page, "Make the key").click();
  await expect(page.getByRole("alert")).toContainText("the areas are");
  await page.getByLabel("Scopes", { exact: true }).fill("sessions:write, memory:read");
  await button(page, "Make the key").click();
  const key = await page.getByLabel("Key", { exact: true }).inputValue();
  await submit(page, "Done");
  expect(await page.content()).not.toContain(key);
  expect(await statusWith(key, ada)).toBe(200);
  expect((await ada.list("keys"))[0]).toMatchObject({
    scopes: ["sessions:write", "memory:read"],
    expires_at: expect.any(String),
  });

  await button(row(page, "nightly build"), "Revoke").click();
  await submit(page, "Revoke");
  await expect(row(page, "nightly build")).toBeHidden();
  expect(await statusWith(key, ada)).toBe(401);
  await page.getByLabel("Show revoked").check();
  await expect(row(page, "nightly build")).toContainText("revoked");
});

test("a member is added, changed, given a key and offboarded", async ({ page, admin, visit }) => {
  const name = "ada@example.com";
  await visit(admin, "/members");
  await button(page, "Add a member").click();
  await page.getByLabel("Name").fill(" Ada@Example.com");
  await page.getByLabel("Tokens a month").fill("lots");
  await button(page, "Add").click();
  await expect(page.getByRole("alert")).toContainText("like 50M");
  await page.getByLabel("Tokens a month").fill("1234567");
  await submit(page, "Add");

  await button(page, `Change ${name}`).click();
  await page.getByLabel("Role").selectOption("viewer");
  await page.getByLabel("Uploads").fill("2 GiB");
  await submit(page, "Save");
  await expect(row(page, name)).toContainText("viewer");
  expect(await admin.get(`users/${name}`)).toMatchObject({
    role: "viewer",
    quota: { running: null, tokens: 1_234_567, bytes: 2 ** 31 },
  });

  await button(page, `Make a key for ${name}`).click();
  await page.getByLabel("Name").fill("laptop");
  await button(page, "Make the key").click();
  const key = await page.getByLabel("Key", { exact: true }).inputValue();
  await submit(page, "Done");
  expect(await statusWith(key, admin)).toBe(200);

  await button(page, `Offboard ${name}`).click();
  await page.getByLabel("Their name").fill("ada");
  await button(page, "Offboard").click();
  await expect(page.getByRole("alert")).toContainText("to confirm");
  await page.getByLabel("Their name").fill(name);
  await submit(page, "Offboard");
  await expect(row(page, name)).toBeHidden();
  expect(await statusWith(key, admin)).toBe(401);
});

test("a secret is set, replaced and deleted, and never shown", async ({ page, admin, visit }) => {
  await visit(admin, "/secrets");
  await button(page, "New secret").click();
  await page.getByLabel("Variable").fill("DEPLOY_TOKEN");
  await page.getByLabel("Value").fill("the-first-value");
  await page.getByLabel("Hosts").fill("a.test, b.test");
  await submit(page, "Save");
  await expect(row(page, "DEPLOY_TOKEN")).toContainText("a.test, b.test");
  expect(await page.content()).not.toContain("the-first-value");

  await button(page, "Replace DEPLOY_TOKEN").click();
  await expect(page.getByLabel("Value")).toBeEmpty();
  await page.getByLabel("Value").fill("the-second-value");
  await page.getByLabel("Hosts").fill("c.test");
  await submit(page, "Save");
  expect(await admin.list("secrets")).toMatchObject([{ id: "DEPLOY_TOKEN", hosts: ["c.test"] }]);

  await button(page, "Delete DEPLOY_TOKEN").click();
  await submit(page, "Delete");
  await expect(page.getByText("There are no secrets")).toBeVisible();
  expect(await admin.list("secrets")).toEqual([]);
});

test("a policy is tried on past sessions, and then saved", async ({ page, admin, visit }) => {
  await admin.play("Clean the build", [bash("mkdir out"), bash("rm -r out"), bash("ls")]);
  const stored = async (): Promise<string> => (await admin.get<{ yaml: string }>("policy")).yaml;
  const editor = page.getByRole("textbox", { name: "Policy" });
  await visit(admin, "/policy");

  await editor.fill("permisions: {}");
  await button(page, "Dry run").click();
  await expect(page.getByRole("alert")).toContainText("permisions");
  const policy = `permissions: { deny: ["Bash(rm:*)"], ask: ["Bash(mkdir:*)"] }\nlimits: { turns: 3 }\n`;
  await editor.fill(policy);
  await editor.press("Control+Enter");
  const changes = page.getByRole("region", { name: "Dry run" }).getByRole("listitem");
  await expect(changes).toHaveText([
    /asked.*mkdir out/,
    /denied.*rm -r out.*Bash\(rm:\*\)/,
    /denied.*The rest of the session.*limits\.turns/,
  ]);
  await expect(changes.nth(1).getByRole("link")).toHaveAttribute("href", /step=2$/);
  expect(await stored()).toBe("");

  await admin.post("policy", { yaml: "limits: { turns: 9 }\r\n" });
  await button(page, "Review and save").click();
  await button(page, "Save").click();
  await expect(page.getByRole("dialog").getByRole("alert")).toBeVisible();
  expect(await stored()).toBe("limits: { turns: 9 }\r\n");
  await button(page, "Cancel").click();
  await expect(page.getByText("Someone has changed the policy")).toContainText("turns: 9");
  await expect(editor).toHaveValue(policy);
  await button(page, "Go on with my text").click();
  await button(page, "Review and save").click();
  await submit(page, "Save");
  expect(await stored()).toBe(policy.replaceAll("\n", "\r\n"));
  expect(await admin.settled(await admin.begin("Build", [bash("mkdir out")]))).toBe("waiting");
});
