# The same ten bags, with cross-domain correspondence.
extends: stylegan2/bags-finetune
regularisers: {cdc: {weight: 100}}
