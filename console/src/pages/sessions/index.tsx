import type { ReactNode } from "react";

import { Page } from "../../ui";

export default function Sessions(): ReactNode {
  return <Page title="Sessions">{null}</Page>;
}
