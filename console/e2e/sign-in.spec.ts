import { spawn } from "node:child_process";
import { once } from "node:events";
import path from "node:path";
import { createInterface } from "node:readline";
import { expect, expectAccessible, test } from "./harness";
import { Server } from "./harness/server";

const CONSOLE = path.join(import.meta.dirname, "..");
const PROVIDER = path.join(CONSOLE, "../crates/outboard/tests/server/peers/provider.mjs");

test("a key signs in until it is revoked, and signing out only forgets it", async ({
  page,
  admin,
}) => {
  const ada = await admin.colleague("ada");
  const field = page.getByLabel("API key");
  const enter = async (key: string) => {
    await field.fill(key);
    await field.press("Enter");
  };
  await page.goto(admin.url);
  await enter("not-a-key");
  await expect(page.getByRole("alert")).toContainText("unknown, revoked or expired");
  await enter("clé secrète");
  await expect(page.getByRole("alert")).toContainText("one word of ASCII");
  await expectAccessible(page);
  await enter(` ${ada.key} `);
  await expect(page.getByText("member in local")).toBeVisible();
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(field).toBeVisible();
  expect(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).not.toContain(
    ada.key,
  );

  await enter(ada.key);
  await expect(page.getByText("member in local")).toBeVisible();
  await ada.post("logout");
  await expect(field).toBeVisible();
});

test("a link cannot swap the key of someone on a team's server", async ({ page, admin, visit }) => {
  const other = await admin.colleague("other");
  await visit(admin, "/sessions");
  await page.goto(`${admin.url}/console/#key=${other.key}`);
  await expect(page).toHaveURL(/\/sessions$/);
  await expect(page.getByText("admin in local")).toBeVisible();
});

test("single sign-on leads back to the page that was asked for", async ({
  page,
  context,
  machine,
  origins,
}) => {
  const provider = spawn(process.execPath, [PROVIDER, CONSOLE], {
    stdio: ["pipe", "pipe", "ignore"],
  });
  try {
    const lines = createInterface({ input: provider.stdout });
    const { issuer } = JSON.parse(String(await once(lines, "line"))) as { issuer: string };
    const flags = `--public-url http://127.0.0.1:{port} --oidc-issuer ${issuer} --oidc-client-id outboard --oidc-domain example.com`;
    machine.environment.OUTBOARD_OIDC_CLIENT_SECRET = "its secret";
    const server = await Server.start(machine, flags.split(" "));
    provider.stdin.write(`${server.url}/v1/outboard/login/callback\n`);
    await once(lines, "line");
    origins.add(issuer).add(server.url);

    const signInAs = async (email: string) => {
      await context.clearCookies();
      await context.setExtraHTTPHeaders({ "x-person": `${email} ${email} yes` });
      await page.getByRole("button", { name: "single sign-on" }).click();
    };
    await page.goto(`${server.url}/console/sessions?search=kept`);
    await signInAs("stranger@other.example");
    await expect(page.getByRole("alert")).toContainText("ask an admin to add you");
    await signInAs("ada@example.com");
    await expect(page.getByRole("searchbox")).toHaveValue("kept");
    await expect(page.getByText("ada@example.com")).toBeVisible();

    const keys = async () =>
      (await server.admin.list<{ user: string }>("keys")).map((it) => it.user);
    expect(await keys()).toContain("ada@example.com");
    await page.getByRole("button", { name: "Sign out" }).click();
    await expect.poll(keys).not.toContain("ada@example.com");
  } finally {
    provider.kill();
  }
});
