import "./text.css";

import { memo, type ReactNode } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";

import { Boundary } from "../ui";
import { visibleProse } from "./Visible";

/** Parsing is not linear in the worst case, so longer texts are shown as they are. */
const MOST_CHARACTERS = 50_000;
/** So are texts that nest deeper, which a browser may not survive. */
const MOST_DEPTH = 60;

/** Only a link to another site is followed: one to this server would carry the console's authority. */
function outsideUrl(address: string | undefined): URL | null {
  const url = address && URL.canParse(address) ? new URL(address) : null;
  // A name or password stands before the host, and can pass for it.
  if (url?.username || url?.password) return null;
  return url && /^https?:$/.test(url.protocol) && url.origin !== location.origin ? url : null;
}

function OutsideLink({ to, children }: { to?: string; children: ReactNode }): ReactNode {
  const url = outsideUrl(to);
  if (!url) return <span title={to}>{children}</span>;
  return (
    <>
      <a href={url.href} title={url.href} target="_blank" rel="noopener noreferrer nofollow">
        {children}
      </a>
      {children !== url.href && children !== url.origin && (
        <span className="muted small"> ({url.host})</span>
      )}
    </>
  );
}

const COMPONENTS: Components = {
  a: ({ href, children }) => <OutsideLink to={href}>{children}</OutsideLink>,
  // Loading an image would send its address, and whatever is hidden in that, to its host.
  img: ({ alt }) => <span className="muted">[image{alt ? `: ${alt}` : ""}]</span>,
  input: ({ checked }) => (checked ? "☑" : "☐"),
};

interface TreeNode {
  value?: string;
  properties?: Record<string, unknown>;
  children?: TreeNode[];
}

/** After parsing, because an entity such as `&#x202E;` becomes its character only then. */
function showControls(node: TreeNode, depth = 0): void {
  if (depth > MOST_DEPTH) throw new Error("the Markdown nests too deeply");
  if (node.value) node.value = visibleProse(node.value);
  if (typeof node.properties?.alt === "string")
    node.properties.alt = visibleProse(node.properties.alt);
  node.children?.forEach((child) => showControls(child, depth + 1));
}

const REMARK = [remarkGfm];
const REHYPE = [() => (tree: TreeNode) => showControls(tree)];

/** Markdown from a model or a file. HTML in it is shown as text, and nothing in it is fetched. */
export const Markdown = memo(function Markdown({ text }: { text: string }): ReactNode {
  const plain = (): ReactNode => <pre>{visibleProse(text)}</pre>;
  if (text.length > MOST_CHARACTERS) return plain();
  return (
    <div className="markdown">
      <Boundary instead={plain}>
        <ReactMarkdown remarkPlugins={REMARK} rehypePlugins={REHYPE} components={COMPONENTS}>
          {text}
        </ReactMarkdown>
      </Boundary>
    </div>
  );
});
