"""Record what transformers and diffusers compute with seeded encoders. Where they are installed:

    python tests/diffusion/recorded/record_encoders.py

It writes the models bert/, kl/ and vq/ (the last two are latent pipelines), and encoders.npz.
"""

from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, LDMPipeline, UNet2DModel, VQModel
from tokenizers import BertWordPieceTokenizer
from transformers import BertConfig, BertModel

HERE = Path(__file__).parent
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a dark light square on the left right ##s"
TEXTS = ["A dark square", "light squares on the left, " * 3]


def shaken(model):
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def record_bert():
    tokenizer = BertWordPieceTokenizer({word: i for i, word in enumerate(WORDS.split())})
    sizes = {"hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 40}
    config = BertConfig(vocab_size=14, num_hidden_layers=2, num_attention_heads=2, **sizes)
    model = shaken(BertModel(config, add_pooling_layer=False))
    model.save_pretrained(HERE / "bert")
    tokenizer.save(str(HERE / "bert" / "tokenizer.json"), pretty=False)
    ids = [torch.tensor([tokenizer.encode(text).ids]) for text in TEXTS]
    return {f"text{i}": model(one).last_hidden_state[0] for i, one in enumerate(ids)}


def record_pipeline(name, kind, **options):
    levels = {"block_out_channels": (4, 8), "norm_num_groups": 2, "layers_per_block": 1}
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    autoencoder = shaken(kind(latent_channels=2, scaling_factor=0.7, **levels, **blocks, **options))
    if kind is VQModel:
        autoencoder.quantize.embedding.weight.normal_()
    unet = UNet2DModel(
        4,
        in_channels=2,
        out_channels=2,
        block_out_channels=(4,),
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
    )
    scheduler = DDIMScheduler(100, clip_sample=False, timestep_spacing="trailing")
    pipeline = LDMPipeline(autoencoder, shaken(unet), scheduler)
    pipeline.save_pretrained(HERE / name)

    images = torch.rand(2, 3, 8, 8) * 2 - 1
    encoded = autoencoder.encode(images)
    codes = encoded.latents if kind is VQModel else encoded.latent_dist.mode()
    samples = pipeline(2, torch.Generator().manual_seed(1), 0.0, 4, output_type="np").images
    arrays = {
        "images": images,
        "codes": 0.7 * codes,
        "decoded": autoencoder.decode(codes).sample,
        "noise": torch.randn((2, 2, 4, 4), generator=torch.Generator().manual_seed(1)),
        "samples": torch.tensor(samples),
    }
    return {f"{name}_{key}": value for key, value in arrays.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        arrays = record_bert()
        arrays.update(record_pipeline("kl", AutoencoderKL))
        arrays.update(record_pipeline("vq", VQModel, num_vq_embeddings=16))
    np.savez_compressed(HERE / "encoders.npz", **{k: v.numpy() for k, v in arrays.items()})
