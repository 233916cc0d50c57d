import "./text.css";

import { type ReactNode, useState } from "react";

import { Dialog } from "../ui";

/** Formats that hold only pixels, by how they begin. SVG can hold script, so it is never drawn. */
const FORMATS: [RegExp, string][] = [
  [/^\x89PNG/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8[79]a/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
];

export function pictureType(start: Uint8Array): string | undefined {
  const text = String.fromCharCode(...start.subarray(0, 12));
  return FORMATS.find(([pattern]) => pattern.test(text))?.[1];
}

export function Picture(props: { type: string; base64: string; name: string }): ReactNode {
  const { type, base64, name } = props;
  const [isLarge, setIsLarge] = useState(false);
  if (!FORMATS.some(([, known]) => known === type)) {
    return <p className="panel-note">An image of a kind that is not shown.</p>;
  }
  const image = <img src={`data:${type};base64,${base64}`} alt={name} />;
  return (
    <div className="picture">
      <button type="button" title="Enlarge" onClick={() => setIsLarge(true)}>
        {image}
      </button>
      {isLarge && (
        <Dialog title={name} wide onClose={() => setIsLarge(false)}>
          {image}
        </Dialog>
      )}
    </div>
  );
}
