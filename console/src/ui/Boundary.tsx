import { Component, type ReactNode } from "react";

interface Props {
  instead: (error: unknown) => ReactNode;
  children: ReactNode;
}

/** Keeps a part that cannot be drawn from blanking what is around it. */
export class Boundary extends Component<Props, { error?: unknown }> {
  override state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown): { error: unknown } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    return error ? this.props.instead(error) : this.props.children;
  }
}
