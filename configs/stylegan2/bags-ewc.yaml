# The same ten bags, with elastic weight consolidation.
extends: stylegan2/bags-finetune
regularisers: {ewc: {weight: 30}}
