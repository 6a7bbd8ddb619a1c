# shop.yaml
model: Qwen/Qwen3-8B
world: {domains: [shop.py]}
