import type { ReactNode } from "react";

export function Logo(): ReactNode {
  return (
    <span className="logo">
      <img src={`${import.meta.env.BASE_URL}icon.svg`} alt="" width={22} height={22} />
      Outboard
    </span>
  );
}
