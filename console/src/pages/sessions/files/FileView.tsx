import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Download, FileQuestion, FileX } from "lucide-react";
import { type ReactNode, useState } from "react";

import { ApiError, bytesUpTo, download, type Query } from "../../../api/client";
import { useVersionedKey } from "../../../api/queries";
import { Picture, pictureType } from "../../../text/Picture";
import { Rest } from "../../../text/Rest";
import { Visible, visibleProse } from "../../../text/Visible";
import { Button, Empty, Loaded, toastError } from "../../../ui";

const MOST_BYTES = 2 << 20;
const LINES_AT_ONCE = 2000;

type Content = { lines: string[] } | { type: string; base64: string } | { whyNot: string };

function contentOf(bytes: Uint8Array | null): Content {
  if (!bytes) return { whyNot: "This file is too large to show" };
  const type = pictureType(bytes);
  if (type)
    return { type, base64: btoa(Array.from(bytes, (it) => String.fromCharCode(it)).join("")) };
  if (bytes.length === 0) return { lines: [] };
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()];
  const text = new TextDecoder(encoding).decode(bytes);
  if (text.includes("\0")) return { whyNot: "This is a binary file" };
  return { lines: text.replace(/\r?\n$/, "").split(/\r?\n/) };
}

interface Props {
  address: string;
  place: Query;
  name: string;
  version: string;
}

/** HTML and SVG are text here, like any other source. */
export function FileView({ address, place, name, version }: Props): ReactNode {
  const [most, setMost] = useState(LINES_AT_ONCE);
  const content = useQuery({
    queryKey: useVersionedKey([address, place], version),
    queryFn: async ({ signal }) => contentOf(await bytesUpTo(MOST_BYTES, address, place, signal)),
    placeholderData: keepPreviousData,
    gcTime: 0,
  });

  function draw(content: Content): ReactNode {
    if ("base64" in content) {
      return (
        <div className="panel-note">
          <Picture {...content} name={visibleProse(name)} />
        </div>
      );
    }
    if ("whyNot" in content) {
      return (
        <Empty icon={FileQuestion} title={content.whyNot}>
          Download it to look inside.
        </Empty>
      );
    }
    if (content.lines.length === 0) return <p className="panel-note">This file is empty.</p>;
    return (
      <div className="diff source">
        {content.lines.slice(0, most).map((line, at) => (
          <div className="diff-line" key={at}>
            <span className="line-number">{at + 1}</span>
            <span className="line-text">
              <Visible text={line} />
            </span>
          </div>
        ))}
        <Rest count={content.lines.length - most} noun="line" onShow={() => setMost(most * 4)} />
      </div>
    );
  }

  const isAbsent = content.error instanceof ApiError && content.error.status === 404;
  return (
    <section className="panel" aria-label="File">
      <div className="panel-head">
        <span className="mono grow truncate">
          <Visible text={name} />
        </span>
        <Button
          kind="quiet"
          small
          icon={Download}
          disabled={isAbsent}
          onClick={() => download(address, place, visibleProse(name)).catch(toastError)}
        >
          Download
        </Button>
      </div>
      {isAbsent ? (
        <Empty icon={FileX} title="There was no such file after this step">
          Choose another step, or another file.
        </Empty>
      ) : (
        <Loaded query={content}>{draw}</Loaded>
      )}
    </section>
  );
}
