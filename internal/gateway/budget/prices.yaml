# List prices in US dollars for a million tokens. Where a vendor has announced the end of an
# introductory price, the later, higher price stands here.
#
#   cache_read, cache_write  left out, they cost the same as input
#   long                     multiplies the whole of a call whose prompt has more tokens than `above`
#   fast                     replaces the multiplier of the fast and priority tiers
#   host                     the price holds only there
date: 2026-12-21

sources:
  catalog: the model catalog in @earendil-works/pi-ai 1.11.0 on npm, generated on 2026-12-21
  genai-prices: "@pydantic/genai-prices 0.1.13 on npm"
  pages: public copies of the price pages at platform.claude.com, developers.openai.com and ai.google.dev, November 2026

# For a model that is not listed: no rate below is higher.
fallback: {input: 30, output: 180, cache_read: 3, cache_write: 37.5}

tiers: {fast: 2, ultrafast: 6}
web_search: 0.01 # dollars a search

prices:
  catalog:
    - {models: [claude-fable-5-2], input: 8, output: 40, cache_read: 0.2, cache_write: 10}
    - {models: [claude-fable-5-1], input: 10, output: 50, cache_read: 0.25, cache_write: 12.5}
    - {models: [claude-fable-5], input: 10, output: 50, cache_read: 1, cache_write: 12.5}
    - {models: [claude-opus-5-6, claude-opus-5-5], input: 4, output: 20, cache_read: 0.2, cache_write: 5}
    - {models: [claude-opus-5, claude-opus-4-8, claude-opus-4-7], input: 5, output: 25, cache_read: 0.5, cache_write: 6.25}
    - {models: [claude-opus-4-6, claude-opus-4-5], input: 5, output: 25, cache_read: 0.5, cache_write: 6.25}
    - {models: [claude-sonnet-5-6, claude-sonnet-5-5], input: 2, output: 10, cache_read: 0.1, cache_write: 2.5}
    - {models: [claude-sonnet-5], input: 2, output: 10, cache_read: 0.2, cache_write: 2.5}
    - {models: [claude-sonnet-4-6], input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}
    - {models: [claude-haiku-5-5], input: 0.1, output: 0.5, cache_read: 0.01, cache_write: 0.125,
       long: {above: 100000, input: 5, output: 5}}
    - {models: [claude-haiku-4-5], input: 1, output: 5, cache_read: 0.1, cache_write: 1.25}

    - {models: [gpt-6.3-astra, gpt-6.2-astra], input: 8, output: 40, cache_read: 0.4, cache_write: 10,
       long: &272k {above: 272000, input: 2, output: 1.5}}
    - {models: [gpt-6-astra], input: 10, output: 50, cache_read: 1, cache_write: 12.5, long: *272k}
    - {models: [gpt-6.2-sol, gpt-6.1-sol], input: 2, output: 10, cache_read: 0.1, cache_write: 2.5, long: *272k}
    - {models: [gpt-6.1-terra], input: 1, output: 5, cache_read: 0.05, cache_write: 1.25, long: *272k}
    - {models: [gpt-6-sol], input: 2, output: 10, cache_read: 0.2, cache_write: 2.5, long: *272k}
    - {models: [gpt-6-luna], input: 0.1, output: 0.5, cache_read: 0.01, cache_write: 0.125, long: *272k}
    - {models: [gpt-6-cyber], input: 20, output: 100, cache_read: 2, cache_write: 25, long: *272k}
    - {models: [gpt-daybreak-blue-latest], input: 5, output: 30, cache_read: 0.5, cache_write: 6.25, long: *272k}
    - {models: [gpt-daybreak-red-latest, gpt-5.6-cyber], input: 12.5, output: 75, cache_read: 1.25, cache_write: 15.625}
    - {models: [gpt-5.6-sol], input: 4, output: 20, cache_read: 0.4, cache_write: 5, long: *272k}
    - {models: [gpt-5.6-terra], input: 2, output: 12, cache_read: 0.2, cache_write: 2.5, long: *272k}
    - {models: [gpt-5.6-luna], input: 0.2, output: 1.2, cache_read: 0.02, cache_write: 0.25, long: *272k}
    - {models: [gpt-5.5], input: 5, output: 30, cache_read: 0.5, long: *272k, fast: 2.5}
    - {models: [gpt-5.5-pro, gpt-5.4-pro], input: 30, output: 180, long: *272k}
    - {models: [gpt-5.4], input: 2.5, output: 15, cache_read: 0.25, long: *272k}
    - {models: [gpt-5.4-mini], input: 0.75, output: 4.5, cache_read: 0.075}
    - {models: [gpt-5.4-nano], input: 0.2, output: 1.25, cache_read: 0.02}
    - {models: [gpt-5.3-codex, gpt-5.2], input: 1.75, output: 14, cache_read: 0.175}
    - {models: [gpt-5.2-pro], input: 21, output: 168}
    - {models: [gpt-5.1], input: 1.25, output: 10, cache_read: 0.125}
    - {models: [gpt-4.1], input: 2, output: 8, cache_read: 0.5}
    - {models: [gpt-4.1-mini], input: 0.4, output: 1.6, cache_read: 0.1}
    - {models: [gpt-4o], input: 2.5, output: 10, cache_read: 1.25}
    - {models: [gpt-4o-mini], input: 0.15, output: 0.6, cache_read: 0.075}

    - {models: [gemini-4-argon, gemini-4-carbon], input: 4, output: 20, cache_read: 0.2}
    - {models: [gemini-4-neon], input: 3, output: 15, cache_read: 0.15}
    - {models: [gemini-4-hydrogen], input: 1.5, output: 7.5, cache_read: 0.075}
    - {models: [gemini-3.8-flash, gemini-3.7-flash, gemini-3.6-flash, gemini-flash-latest], input: 1.5, output: 7.5, cache_read: 0.15}
    - {models: [gemini-3.5-flash], input: 1.5, output: 9, cache_read: 0.15}
    - {models: [gemini-3.5-flash-lite, gemini-flash-lite-latest, gemini-2.5-flash], input: 0.3, output: 2.5, cache_read: 0.03}
    - {models: [gemini-3.1-pro-preview, gemini-3.1-pro-preview-customtools, gemini-pro-latest], input: 2, output: 12, cache_read: 0.2,
       long: &200k {above: 200000, input: 2, output: 1.5}}
    - {models: [gemini-3.1-flash-lite], input: 0.25, output: 1.5, cache_read: 0.025}
    - {models: [gemini-3-flash-preview], input: 0.5, output: 3, cache_read: 0.05}
    - {models: [gemini-2.5-flash-lite], input: 0.1, output: 0.4, cache_read: 0.01}
    - {models: [gemma-4-31b-it, gemma-4-26b-a4b-it], input: 0, output: 0, host: generativelanguage.googleapis.com}

  genai-prices:
    - {models: [gemini-3-pro-preview], input: 2, output: 12, cache_read: 0.2, long: *200k}
    - {models: [gemini-embedding-001], input: 0.15}
    # Text is charged at the higher rates of images.
    - {models: [gpt-image-2, gpt-image-2.5-flare, gpt-image-2.5-sunburst], input: 8, output: 30, cache_read: 2}
    - {models: [gpt-image-1.5], input: 8, output: 32, cache_read: 2}
    - {models: [gpt-image-1], input: 10, output: 40, cache_read: 2.5}
    - {models: [gpt-image-1-mini], input: 2.5, output: 8, cache_read: 0.25}
    - {models: [gemini-2.5-flash-image], input: 0.3, output: 30}

  pages:
    - {models: [claude-mythos-5-2], input: 8, output: 40, cache_read: 0.2, cache_write: 10}
    - {models: [claude-mythos-5-1], input: 10, output: 50, cache_read: 0.25, cache_write: 12.5}
    - {models: [claude-mythos-5], input: 10, output: 50, cache_read: 1, cache_write: 12.5}
    - {models: [claude-opus-4-1, claude-opus-4, claude-opus-4-0], input: 15, output: 75, cache_read: 1.5, cache_write: 18.75}
    - {models: [claude-sonnet-4-5, claude-sonnet-4, claude-sonnet-4-0], input: 3, output: 15, cache_read: 0.3, cache_write: 3.75,
       long: *200k}
    - {models: [claude-3-5-haiku], input: 0.8, output: 4, cache_read: 0.08, cache_write: 1}

    - {models: [gpt-5.6], input: 4, output: 20, cache_read: 0.4, cache_write: 5, long: *272k}
    - {models: [gpt-5.2-codex], input: 1.75, output: 14, cache_read: 0.175}
    - {models: [gpt-5.1-codex, gpt-5.1-codex-max, gpt-5, gpt-5-codex], input: 1.25, output: 10, cache_read: 0.125}
    - {models: [gpt-5-pro], input: 15, output: 120}
    - {models: [gpt-5-mini, gpt-5.1-codex-mini], input: 0.25, output: 2, cache_read: 0.025}
    - {models: [gpt-5-nano], input: 0.05, output: 0.4, cache_read: 0.005}
    - {models: [gpt-4.1-nano], input: 0.1, output: 0.4, cache_read: 0.025}
    - {models: [o3], input: 2, output: 8, cache_read: 0.5}
    - {models: [o4-mini], input: 1.1, output: 4.4, cache_read: 0.275}
    - {models: [text-embedding-3-small], input: 0.02}
    - {models: [text-embedding-3-large], input: 0.13}

    - {models: [gemini-2.5-pro], input: 1.25, output: 10, cache_read: 0.125, long: *200k}
