import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { files: ["ui/**", "tests/browser/**"], languageOptions: { globals: globals.browser } },
  { files: ["functions/catalogue/**"], languageOptions: { globals: { console: "readonly" } } },
  { files: ["examples/**", "tests/**"], languageOptions: { globals: globals.node } },
];
