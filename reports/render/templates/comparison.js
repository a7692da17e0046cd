const change = (ratio) => `${ratio < 1 ? "" : "+"}${(100 * ratio - 100).toFixed(1)}%`;
const styles = { slower: "worse", faster: "better" };

browse("changes", ["device", "old", "new"], {
  device: { label: "Device", style: "tight" },
  case: { label: "Case", style: "text id" },
  old: { label: "Was", show: statusChip },
  new: { label: "Is", show: statusChip },
  message: { label: "Message", style: "text" },
});
browse("timings", ["device", "verdict"], {
  device: { label: "Device", style: "tight" },
  case: { label: "Case", style: "text id" },
  old_us: { label: "Was", style: "n", show: duration },
  new_us: { label: "Is", style: "n", show: duration },
  ratio: { label: "Change", style: "n", show: change },
  verdict: { label: "Verdict", style: "tight", show: (word) => element("span", { className: styles[word] ?? "" }, word) },
});
