import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { bytesUpTo, type Query } from "../../../api/client";

const MOST_BYTES = 4 << 20;

/**
 * A patch's text, or null if it is too large to draw. After a rewind a step's number means another
 * step, so `version` names what the answer depends on.
 */
export function usePatch(
  address: string,
  span: Query,
  version: string,
  enabled = true,
): UseQueryResult<string | null> {
  return useQuery({
    queryKey: ["patch", address, span, version],
    queryFn: async ({ signal }) => {
      const bytes = await bytesUpTo(MOST_BYTES, address, span, signal);
      return bytes && new TextDecoder().decode(bytes);
    },
    placeholderData: (last, query) =>
      JSON.stringify(query?.queryKey[2]) === JSON.stringify(span) ? last : undefined,
    staleTime: Infinity,
    gcTime: 30_000,
    enabled,
  });
}
