# The same ten bags, with elastic weight consolidation.
extends: stylegan2/bags-finetune
adapt: {ewc_weight: 10}
