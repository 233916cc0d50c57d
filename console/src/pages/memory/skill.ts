/** The little of a SKILL.md that the console reads. */

const FRONTMATTER = /^---[ \t]*\n([^]*?)\n---[ \t]*(?:\n|$)/;
const DESCRIPTION = /^description:[ \t]*(?:[>|][+-]?)?(.*(?:\n[ \t]+.*)*)/m;
const MOST_CHARACTERS = 400;

export const NEW_SKILL = "---\ndescription: What it does, and when to use it.\n---\n\n";

export function isSkill(path: string): boolean {
  return /^[^/]+\/skill\.md$/i.test(path);
}

export function splitFrontmatter(text: string): { front: string; body: string } {
  return { front: FRONTMATTER.exec(text)?.[1] ?? "", body: text.replace(FRONTMATTER, "") };
}

/** The frontmatter's, or else the first paragraph. */
export function descriptionOf(text: string): string {
  const { front, body } = splitFrontmatter(text);
  const stated = DESCRIPTION.exec(front)?.[1]?.trim();
  const [paragraph = ""] = body.trim().split("\n\n", 1);
  return (stated?.replace(/^(["'])([^]*)\1$/, "$2") ?? paragraph).slice(0, MOST_CHARACTERS);
}
