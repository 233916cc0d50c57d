import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

const asText = "What comes from a sandbox or a model must stay text.";

export default defineConfig(
  { ignores: ["dist", "test-results", "playwright-report"] },
  js.configs.recommended,
  ts.configs.strict,
  {
    files: ["src/**"],
    plugins: { "react-hooks": hooks },
    rules: {
      "react-hooks/rules-of-hooks": "error",
      "react-hooks/exhaustive-deps": "error",
      "no-restricted-syntax": [
        "error",
        { selector: "JSXAttribute[name.name='dangerouslySetInnerHTML']", message: asText },
        { selector: "JSXOpeningElement[name.name=/^(iframe|object|embed)$/]", message: asText },
        {
          selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML)$/]",
          message: asText,
        },
      ],
    },
  },
);
