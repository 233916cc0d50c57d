import { defineConfig } from "@playwright/test";
import { findOnPath } from "./e2e/harness/programs";

export default defineConfig({
  testDir: "e2e",
  outputDir: process.env.OUTBOARD_TEST_RESULTS ?? "test-results",
  // The desktop needs an image that only its own suite builds.
  projects: [
    { name: "pages", testIgnore: "desktop.spec.ts" },
    { name: "desktop", testMatch: "desktop.spec.ts" },
  ],
  fullyParallel: true,
  workers: process.env.CI ? 2 : 1,
  forbidOnly: Boolean(process.env.CI),
  reporter: "list",
  // Only a failure waits this long.
  timeout: 120_000,
  expect: { timeout: 20_000 },
  use: {
    viewport: { width: 1360, height: 860 },
    locale: "en-GB",
    timezoneId: "UTC",
    actionTimeout: 20_000,
    screenshot: "only-on-failure",
    launchOptions: {
      // The first draws no toolbar for each test's window, and so takes far less time.
      executablePath: findOnPath([
        "chromium-headless-shell",
        "chromium",
        "chromium-browser",
        "google-chrome",
      ]),
      args: ["--disable-gpu", "--disable-quic", "--disable-sync"],
    },
  },
});
