// Run it from the repository's root, since ESLint looks at nothing above where it is run.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig(js.configs.recommended, {
  files: ["tests/console/*.ts", "crates/console/assets/*.js"],
  extends: [ts.configs.strictTypeChecked],
  languageOptions: {
    parserOptions: {
      project: ["tsconfig.json", "tsconfig.assets.json"],
      tsconfigRootDir: import.meta.dirname,
    },
  },
  rules: {
    // The compiler knows the browser's names.
    "no-undef": "off",
    "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
    "@typescript-eslint/no-floating-promises": [
      "error",
      { allowForKnownSafeCalls: [{ from: "package", package: "node:test", name: "test" }] },
    ],
  },
});
