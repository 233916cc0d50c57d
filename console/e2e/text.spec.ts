// Whatever a sandbox or a model says stays text. The harness fails any test in which a script
// runs, the content security policy has to step in, or the page reaches for another host.

import { readFileSync } from "node:fs";
import type { Page } from "@playwright/test";
import { bash, call, expect, expectNoInjection, MARKUP, test } from "./harness";
import { downloaded, pageOf, step, tab, timeline } from "./timeline";

const OVERRIDE = "\u202e";
const NAME = `<img src=x onerror=alert(3) data-injected>${OVERRIDE}txt.exe`;
const SHOWN_NAME = NAME.replace(OVERRIDE, "U+202E");

async function expectOnlyText(page: Page): Promise<void> {
  await expectNoInjection(page);
  await expect(page.locator("main").locator("img, iframe, object, embed, style")).toHaveCount(0);
  const text = (await page.title()) + (await page.locator("body").textContent());
  expect([OVERRIDE, "\u2066", "\x1b", "\x07"].filter((it) => text.includes(it))).toEqual([]);
}

test("markup in tasks, commands, output, names and errors", async ({
  page,
  admin,
  model,
  visit,
}) => {
  model.on(`Inner ${MARKUP}`, [{ text: MARKUP }]);
  const session = await admin.play(`${OVERRIDE}${MARKUP}`, [
    bash(`echo '${MARKUP}${OVERRIDE}' | tee '${NAME}'; ln -s '${NAME}' link`),
    call(NAME, { [MARKUP]: MARKUP }),
    call("TodoWrite", {
      todos: [{ content: MARKUP + OVERRIDE, status: "pending", activeForm: "" }],
    }),
    call("Agent", { description: MARKUP, prompt: `Inner ${MARKUP}` }),
    call("Bash", { command: { toString: 1 } }),
    call("TodoWrite", { todos: [null, 7, { content: {} }] }),
    call("constructor", {}),
  ]);
  await visit(admin, "/sessions");
  await expect(page.getByRole("table")).toContainText("<script>alert(1)</script>");
  await expectOnlyText(page);

  await page.goto(`${admin.url}/console${pageOf(session, "?step=1")}`);
  await expect(step(page, 1).locator(".sunken")).toContainText(MARKUP);
  await expect(step(page, 1).locator(".panel-head").first()).toContainText(SHOWN_NAME);
  await expect(step(page, 2)).toContainText("unknown tool");
  await step(page, 4).getByRole("button", { name: "Agent" }).click();
  await expect(step(page, 4).locator(".markdown")).toHaveText(MARKUP);
  await expect(step(page, 7)).toContainText("constructor");
  await expect(page.getByRole("list", { name: "Changed files" })).toContainText(SHOWN_NAME);
  await expectOnlyText(page);

  await tab(page, "Files").click();
  await page.getByRole("link", { name: SHOWN_NAME.slice(0, 20) }).click();
  await expect(page.locator(".line-text")).toHaveText(`${MARKUP}U+202E`);
  await expect(page.getByRole("list", { name: "Files" })).toContainText(`link → ${SHOWN_NAME}`);
  await expectOnlyText(page);
});

test("Markdown fetches nothing, and a link shows where it leads", async ({
  page,
  admin,
  visit,
}) => {
  const text = [
    MARKUP,
    `![a chart](${admin.url}/healthz?leak) ![inline](data:image/svg+xml,<svg/>)`,
    "[script](javascript:alert(1)) [data](data:text/html,x) [relative](/console/#key=theirs)",
    `[own server](${admin.url}/console/#key=theirs) &#x202E;entity`,
    "[https://bank.example](https://other.example/login)",
    "<https://bank.example:token@other.example/> [named](https://bank.example@other.example/)",
    `${"> ".repeat(6000)}deep`,
  ];
  const session = await admin.play("Answer", [
    bash("true", text.pop()),
    { text: text.join("\n\n") },
  ]);
  const asked: string[] = [];
  page.on("request", (request) => asked.push(request.url()));
  await visit(admin, pageOf(session));
  const answer = timeline(page).locator(".markdown").last();
  await expect(answer).toContainText(MARKUP);
  await expect(answer).toContainText("[image: a chart]");
  await expect(answer).toContainText("https://bank.example (other.example)");
  await expect(answer.getByRole("link")).toHaveAttribute("href", "https://other.example/login");
  await expect(answer.getByRole("link")).toHaveAttribute("rel", /noopener noreferrer/);
  await expect(timeline(page)).toContainText("deep");
  expect(asked.filter((it) => it.includes("leak"))).toEqual([]);
  await expectOnlyText(page);
});

test("escapes in output can colour it, and hide nothing", async ({ page, admin, visit }) => {
  const lines = [
    String.raw`\033]0;a title\007\033]52;c;eA==\007\033]8;;javascript:alert(1)\033\\words\033]8;;\033\\`,
    String.raw`failed\rpassed`,
    String.raw`\033[8mconcealed\033[0m \033[38;2;255;255;255mwhite\033[0m\033[2J\033[1A`,
    String.raw`\033]0;never ended`,
  ];
  await visit(admin, pageOf(await admin.play("Print", [bash(`printf '${lines.join("\\n")}'`)])));
  const output = step(page, 1).locator(".sunken .output");
  await expect(output).toHaveText(/^words\nfailed\npassed\nconcealed white\n.*never ended\n$/);
  await expect(output.locator("*")).toHaveCount(0);
  await expectOnlyText(page);
});

test("HTML and SVG files are shown as source, and saved as bytes", async ({
  page,
  context,
  admin,
  visit,
}) => {
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)" data-injected=""/>`;
  const files = { "page.html": MARKUP, "drawing.svg": svg, "disguised.png": svg };
  const writes = Object.entries(files).map(([name, content]) =>
    call("Write", { file_path: `/workspace/${name}`, content }),
  );
  await visit(admin, pageOf(await admin.play("Write", writes), "/files"));
  for (const [name, content] of Object.entries(files)) {
    await page.getByRole("link", { name }).click();
    await expect(page.getByRole("region", { name: "File" })).toContainText(name);
    await expect(page.locator(".line-text")).toHaveText(content);
    await expectOnlyText(page);
    expect(readFileSync((await downloaded(page, "Download")).file, "utf8")).toBe(content);
  }
  expect(context.pages()).toHaveLength(1);
});
