import { defineConfig } from "vite";

const server = process.env.OUTBOARD_URL ?? "http://127.0.0.1:7420";

export default defineConfig({
  base: "/console/",
  esbuild: { jsx: "automatic" },
  build: {
    // noVNC awaits at the top level.
    target: "es2022",
    // The content security policy admits no font or script from a data: URL.
    assetsInlineLimit: 0,
    cssCodeSplit: false,
    chunkSizeWarningLimit: 800,
    reportCompressedSize: false,
    rollupOptions: {
      onwarn(warning, warn) {
        if (warning.code !== "MODULE_LEVEL_DIRECTIVE") warn(warning);
      },
    },
  },
  server: { proxy: { "/v1": { target: server, ws: true } } },
});
