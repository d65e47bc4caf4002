/** The version of the styles and scripts, and the address of each. */
declare const SHELL: { version: string; files: string[] };
